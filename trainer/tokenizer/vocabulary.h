// Reads the tokens of a tokenizer.json: its model and its added tokens.
#pragma once

#include "trainer/tokenizer/json.h"
#include "trainer/tokenizer/pipeline.h"

namespace trainer {

// The pipeline's normalisers and `bpe.byte_level` must be settled.
void read_vocabulary(const user_json::Json& root, const user_json::BpeLists& lists, Pipeline& pipeline);

}  // namespace trainer
