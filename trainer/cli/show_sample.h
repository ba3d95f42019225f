// Shows a sample of text to the user.
#pragma once

#include <optional>

#include "trainer/data/text_dataset.h"
#include "trainer/tokenizer/tokenizer.h"

namespace trainer {

// Prints one line for each stretch of tokens that have the same loss mask. Without a tokenizer it prints ids.
void show_text(const TextSample& sample, const std::optional<Tokenizer>& tokenizer);

}  // namespace trainer
