// One rank's share of a global batch, cut into micro-batches.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/arena.h"

namespace trainer {

struct BatchGeometry {
  int64_t global_size = 0;
  int64_t micro_size = 0;
  int64_t payload_bytes = 0;  // Of one micro-batch.
  int rank = 0;
  int ranks = 1;

  // The same on every rank, so that all take part in every collective.
  int64_t micro_batches(int64_t samples) const { return ceil_div(ceil_div(samples, ranks), micro_size); }
  int64_t micro_batch_bytes() const;
  Tensor micro_batch_in(const Tensor& batch, int64_t index) const {
    return batch.slice(index * micro_batch_bytes(), micro_batch_bytes());
  }
  int64_t max_bytes() const { return micro_batches(global_size) * micro_batch_bytes(); }
};

struct MicroBatch {
  MicroBatch(Arena& arena, const BatchGeometry& geometry)
      : positions(arena.take(DType::kI64, geometry.micro_size)),
        payload(arena.take_bytes(geometry.payload_bytes)) {}

  static MicroBatch at(const Tensor& batch, int64_t index, const BatchGeometry& geometry) {
    return lay_out<MicroBatch>(geometry.micro_batch_in(batch, index), geometry);
  }

  Tensor positions;  // [B]: where each sample stands in the whole run, which keys its dropout.
  Tensor payload;
};

inline int64_t BatchGeometry::micro_batch_bytes() const { return layout_bytes<MicroBatch>(*this); }

struct Batch {
  Tensor bytes;  // Pinned host memory.
  int64_t micro_batches = 0;
  int64_t scored_targets = 0;  // Over all ranks.
  int64_t length = 0;          // Rows for each sample, on every rank; 0 is all that the model was built for.
  int64_t past = 0;            // While decoding, the tokens that came before these.
};

// A micro-batch that has been through the model, in host memory.
struct MicroResult {
  Tensor payload;
  Tensor results;  // Bytes, as the last block wrote them.
  int64_t size = 0;
  int64_t length = 0;
};

}  // namespace trainer
