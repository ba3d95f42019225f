// The head counts and widths from which all of a layer's tensors derive, on one rank of a tensor group.
#pragma once

#include <cstdint>

#include "core/kernels.h"
#include "trainer/model/options.h"
#include "trainer/model/spec.h"

namespace trainer {

struct LayerShape {
  AttentionShape attention;
  int64_t width = 0;           // C: of the residual stream.
  int64_t ffn_width = 0;       // F: after the activation.
  int64_t expanded_width = 0;  // Before it: 2F with gates, and otherwise F.
  int64_t stream_rows = 0;

  int64_t rows() const { return attention.batch * attention.length; }
  int64_t query_width() const { return attention.heads * attention.head_size; }
  int64_t key_width() const { return attention.kv_heads * attention.head_size; }  // The values' too.
};

inline LayerShape layer_shape(const ModelSpec& spec, const ModelOptions& options) {
  const int64_t ranks = options.share.ranks;
  return {.attention = {.batch = options.micro_batch_size,
                        .length = options.seq_length,
                        .heads = spec.num_attention_heads / ranks,
                        .kv_heads = spec.kv_heads() / ranks,
                        .head_size = spec.head_size()},
          .width = spec.hidden_size,
          .ffn_width = spec.ffn_hidden_size / ranks,
          .expanded_width = spec.ffn_hidden_size / ranks * (spec.activation == Activation::kSwiGlu ? 2 : 1),
          .stream_rows = options.stream_rows()};
}

}  // namespace trainer
