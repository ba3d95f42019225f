// Compares the tokenizer in use with the one that a stored model was trained with.
#pragma once

#include <optional>
#include <string>

#include "trainer/checkpoint/stored_model.h"
#include "trainer/config/config.h"
#include "trainer/tokenizer/tokenizer.h"

namespace trainer {

struct TokenizerMismatch {
  std::string reason;      // It follows the tokenizer's name in a sentence.
  bool other_ids = false;  // Whether ids that the model has learnt would stand for other text.
};

// `source` names the model. Of a model that has no tokenizer, only the size of its vocabulary is known.
std::optional<TokenizerMismatch> compare_tokenizer(const Tokenizer& tokenizer, const StoredModel& model,
                                                   const std::string& source);

// Refuses other ids, unless checkpoint.allow_changes names data.tokenizer. Returns any mismatch that it lets
// pass, with a whole warning as its reason. The tokens of model.add_tokens are no mismatch. `named` is the
// resolved value of data.tokenizer.
std::optional<TokenizerMismatch> check_tokenizer(const Config& config,
                                                 const std::optional<std::string>& named,
                                                 const Tokenizer& tokenizer, const StoredModel& model,
                                                 const std::string& source);

// GPT-2's files name no end token, and transformers takes it from the tokenizer's class. If the chat template
// asks for one that is not named, this names the tokenizer's, so that training and the export write the same.
void name_end_token(const Tokenizer& tokenizer, Companions& files);

// Removes the ids from a generation config, for a tokenizer in which they stand for other text.
void forget_token_ids(Companions& files);

}  // namespace trainer
