// The tensors of a layer's passes, and which of them last from the forward pass to the backward pass.
#pragma once

#include <algorithm>

#include "core/arena.h"
#include "trainer/model/layer_shape.h"
#include "trainer/model/norm.h"

namespace trainer {

// What the forward pass writes.
struct LayerActivations {
  // `costly` holds what takes a matmul to work out, and `cheap` the rest.
  LayerActivations(Arena& costly, Arena& cheap, const LayerShape& shape, DType precision, bool qk_norm)
      : attention_input(cheap, precision, shape.stream_rows, shape.width),
        qkv(costly.take(precision, shape.rows(), shape.attention.qkv_width())),
        unnormalized(qk_norm ? costly.take(precision, shape.rows(), shape.query_width() + shape.key_width())
                             : Tensor{}),
        attended(costly.take(precision, shape.rows(), shape.query_width())),
        log_sum_exp(
            costly.take(DType::kF32, shape.attention.batch * shape.attention.heads, shape.attention.length)),
        residual(costly.take(precision, shape.stream_rows, shape.width)),
        ffn_input(cheap, precision, shape.stream_rows, shape.width),
        expanded(costly.take(precision, shape.rows(), shape.expanded_width)),
        activated(cheap.take(precision, shape.rows(), shape.ffn_width)) {}

  Normalized attention_input;
  Tensor qkv;           // [N, qkv_width]
  Tensor unnormalized;  // [N, query_width + key_width]: before QK-norm
  Tensor attended;      // [N, query_width]
  Tensor log_sum_exp;   // [B * heads, T]
  Tensor residual;      // [N, C]: the stream between the two branches
  Normalized ffn_input;
  Tensor expanded;   // [N, expanded_width]
  Tensor activated;  // [N, F]
};

// The gradients of those, which share memory where they are not alive together.
struct LayerGradients {
  LayerGradients(Arena& arena, const LayerShape& shape, DType precision)
      : branch(arena.take(precision, shape.stream_rows, shape.width)) {
    const int64_t rows = shape.rows();
    const bool gated = shape.expanded_width != shape.ffn_width;
    const Tensor narrow = arena.take(
        precision, rows, std::max({shape.width, shape.query_width(), gated ? shape.ffn_width : 0}));
    const Tensor wide =
        arena.take(precision, rows, std::max(shape.attention.qkv_width(), shape.expanded_width));
    normalized = narrow.reshape(shape.stream_rows, shape.width);
    attended = narrow.reshape(rows, shape.query_width());
    qkv = wide.reshape(rows, shape.attention.qkv_width());
    expanded = wide.reshape(rows, shape.expanded_width);
    activated = gated ? narrow.reshape(rows, shape.ffn_width) : expanded;
  }

  Tensor branch;  // [N, C]: after dropout
  Tensor normalized;
  Tensor attended;
  Tensor qkv;
  Tensor expanded;
  Tensor activated;
};

// What is recomputed lies in the scratch memory, which all layers share.
struct LayerMemory {
  LayerMemory(Arena& saved, Arena& scratch, const LayerShape& shape, const ModelOptions& options,
              bool qk_norm)
      : values(options.recompute == Recompute::kFull ? scratch : saved,
               options.recompute == Recompute::kNone ? saved : scratch, shape, options.precision, qk_norm),
        grads(scratch, shape, options.precision) {}

  LayerActivations values;
  LayerGradients grads;
};

}  // namespace trainer
