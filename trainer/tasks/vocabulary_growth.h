// Gives a stored model rows for tokens that it lacks, as model.add_tokens asks. The rows are made as the
// model's tensors are read, so the engine sees only a model of the new size.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "trainer/checkpoint/stored_model.h"
#include "trainer/config/config.h"

namespace trainer {

class Tokenizer;

struct VocabularyGrowth {
  int64_t vocab_size = 0;
  int64_t learnt_ids = 0;  // The stored rows from this one on are spare: no token had them.
  // These spare rows go to added tokens, and start afresh like the rows that are appended.
  std::vector<int64_t> taken_rows;
};

// Returns whether the config may add tokens or rows, which only the tokenizer can tell for sure.
bool may_grow_vocabulary(const Config& config, const std::optional<StoredModel>& origin);

// Does what `add_special_tokens` does for model.add_tokens, and names that key in errors.
int64_t add_configured_tokens(const Config& config, std::string& tokenizer_name, Companions& files,
                              const std::filesystem::path& folder);

// Returns the rows that a model of `stored_size` needs for model.add_tokens, which `tokenizer` has. Setting
// model.vocab_size to the tokenizer's size gives rows to all its tokens.
int64_t grown_vocab_size(const Config& config, const Tokenizer& tokenizer, int64_t stored_size);

// `former_size` is the tokenizer's size before the tokens were added.
VocabularyGrowth plan_growth(const Config& config, const Tokenizer& tokenizer, int64_t former_size,
                             const StoredModel& origin);

// Refuses model.add_tokens if there is no tokenizer, or if a model of `vocab_size` lacks rows for them.
void check_added_tokens(const Config& config, const Tokenizer* tokenizer, int64_t vocab_size);

// Returns the console's line on model.add_tokens.
std::string describe_added_tokens(const Config& config, const Tokenizer& tokenizer);

// Returns the model's weights, in which each new row of the embedding and the head is the mean of the learnt
// ones. A new token's logit is then the mean logit, so it takes little probability from the others.
TensorSource grown_weights(const StoredModel& model, const std::optional<VocabularyGrowth>& growth);

}  // namespace trainer
