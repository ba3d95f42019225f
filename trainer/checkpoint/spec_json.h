// How a manifest stores a ModelSpec. A field added later takes its default from older files.
#pragma once

#include "trainer/checkpoint/json_file.h"
#include "trainer/model/spec.h"

namespace trainer {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ModelSpec, arch, num_layers, hidden_size, num_attention_heads,
                                                ffn_hidden_size, vocab_size, max_position_embeddings, bias,
                                                tie_embeddings, norm_epsilon)

}  // namespace trainer
