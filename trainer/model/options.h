// How one run executes a model.
#pragma once

#include <cstdint>

#include "core/dtype.h"

namespace trainer {

// What a layer's backward pass works out again, instead of keeping it from the forward pass.
enum class Recompute : uint8_t {
  kNone,
  kSelective,  // The outputs of the norms and the activation, which take no matmul.
  kFull,       // Everything but the layer's input.
};

// This rank's place among those that split each block.
struct TensorShare {
  int ranks = 1;
  int rank = 0;
  bool sequence = false;  // They split the rows of the residual stream too.

  // The same on every rank; the last ones' may reach past the end.
  int64_t rows_of(int64_t rows) const { return ceil_div(rows, ranks); }
  int64_t stream_rows(int64_t rows) const { return sequence ? rows / ranks : rows; }
};

struct ModelOptions {
  DType precision = DType::kF32;
  int64_t micro_batch_size = 1;
  int64_t seq_length = 1;
  int64_t head_chunk_tokens = 1;
  double dropout = 0;
  double attention_dropout = 0;
  uint64_t seed = 0;
  Recompute recompute = Recompute::kNone;
  bool isolate_documents = false;
  bool zero_init_outputs = false;  // The projections into the residual stream start as zeros.
  TensorShare share;
  int64_t small_up_to = 0;  // Tensors of up to so many elements lie apart from the rest of their block.

  int64_t rows() const { return micro_batch_size * seq_length; }
  // Of the residual stream, on this rank.
  int64_t stream_rows() const { return share.stream_rows(rows()); }
};

}  // namespace trainer
