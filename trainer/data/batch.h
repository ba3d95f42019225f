// One rank's share of a global batch, cut into micro-batches.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "core/arena.h"

namespace trainer {

// The size of one micro-batch: B samples of T rows each, and so N rows in all. Samples that lie end to end
// count as one long sample.
struct BatchShape {
  int64_t samples = 1;
  int64_t length = 1;
  // Unless this is 0, the head runs only on so many rows, which `MicroBatch::loss_rows` lists.
  int64_t loss_rows = 0;

  int64_t rows() const { return samples * length; }
  int64_t head_rows() const { return loss_rows > 0 ? loss_rows : rows(); }
  auto operator<=>(const BatchShape&) const = default;
};

// How a micro-batch's samples are laid end to end, instead of each being padded to the full length.
struct Unpadded {
  int64_t max_rows = 0;         // This is 0 if samples are padded.
  int64_t sample_multiple = 1;  // Each sample starts at a multiple of so many rows.
  int64_t row_multiple = 1;
  bool few_sizes = false;  // Whether sizes are rounded up to a few, so that a GPU can reuse its graphs.
  // Whether a sample may go to any rank, and whether a step may take fewer micro-batches than were planned.
  bool across_ranks = true;
  bool fewer_micro_batches = true;
};

struct BatchGeometry {
  int64_t global_size = 0;
  int64_t micro_size = 0;
  int64_t payload_bytes = 0;  // Of one micro-batch.
  int rank = 0;
  int ranks = 1;
  Unpadded unpadded;

  // The same on every rank, so that all take part in every collective.
  int64_t micro_batches(int64_t samples) const { return ceil_div(ceil_div(samples, ranks), micro_size); }
  int64_t micro_batch_bytes() const;
  Tensor micro_batch_in(const Tensor& batch, int64_t index) const {
    return batch.slice(index * micro_batch_bytes(), micro_batch_bytes());
  }
  int64_t max_bytes() const { return micro_batches(global_size) * micro_batch_bytes(); }
};

// Says which token each of some rows holds, which keys its dropout.
struct RowOrigins {
  RowOrigins(Arena& arena, int64_t rows)
      : positions(arena.take(DType::kI64, rows)), places(arena.take(DType::kI32, rows)) {}

  Tensor positions;  // Where the row's sample stands in the whole run.
  Tensor places;     // Where the row stands in its sample.
};

struct MicroBatch {
  MicroBatch(Arena& arena, const BatchGeometry& geometry)
      : positions(arena.take(DType::kI64, geometry.micro_size)),
        payload(arena.take_bytes(geometry.payload_bytes)),
        origins(arena, geometry.unpadded.max_rows),
        loss_rows(arena.take(DType::kI32, geometry.unpadded.max_rows)),
        loss_origins(arena, geometry.unpadded.max_rows),
        loss_places(arena.take(DType::kI32, geometry.unpadded.max_rows)) {}

  static MicroBatch at(const Tensor& batch, int64_t index, const BatchGeometry& geometry) {
    return lay_out<MicroBatch>(geometry.micro_batch_in(batch, index), geometry);
  }

  Tensor positions;  // [B]: where each sample stands in the whole run, which keys its dropout.
  Tensor payload;

  // The remaining tensors are empty if samples are padded, and a micro-batch uses only their leading
  // elements.
  RowOrigins origins;
  Tensor loss_rows;  // The rows that are in the loss, and then -1.
  RowOrigins loss_origins;
  Tensor loss_places;  // Each row's place in `loss_rows`, or -1.
};

inline int64_t BatchGeometry::micro_batch_bytes() const { return layout_bytes<MicroBatch>(*this); }

struct Batch {
  Tensor bytes;  // Pinned host memory.
  int64_t micro_batches = 0;
  int64_t scored_targets = 0;  // Over all ranks.
  // Each micro-batch's shape on this rank. Without them, all have the largest that the model was built for.
  std::vector<BatchShape> shapes;
  int64_t past = 0;  // While decoding, the tokens that came before these.
  // For samples that are not padded, these sum their rows, and the squares of their rows, over all ranks.
  int64_t real_rows = 0;
  double squared_rows = 0;
};

// A micro-batch that has been through the model, in host memory.
struct MicroResult {
  Tensor payload;
  Tensor results;  // Bytes, as the last block wrote them.
  int64_t size = 0;
  int64_t length = 0;
};

}  // namespace trainer
