// Writes a tokenizer.json and the files beside it: new ones, and ones with more tokens.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "core/companions.h"

namespace trainer {

struct Pipeline;

// Ids 0 to 255 are the bytes, and each merge makes the next id from two earlier ones.
using TokenPair = std::pair<int32_t, int32_t>;

// Returns the tokenizer.json of a byte-level BPE. The regular expression `words` cuts a text before it is
// merged, unless it is empty. With neither merges nor words, the ids of a text are its bytes.
std::string byte_level_json(std::span<const TokenPair> merges = {}, std::string_view words = "");

// Returns a tokenizer_config.json under which transformers follows tokenizer.json, and adds nothing to it.
std::string plain_tokenizer_config();

// Returns the text of a tokenizer.json with the pipeline's added tokens in place of its own.
std::string with_added_tokens(std::string_view json, const Pipeline& pipeline);

// Adds those of `tokens` that are not added tokens yet, as special ones. `name`, `files` and `folder` are as
// in Tokenizer::open; the tokenizer "bytes" becomes a tokenizer.json. Returns how many ids it had before.
int64_t add_special_tokens(std::span<const std::string> tokens, std::string& name, Companions& files,
                           const std::filesystem::path& folder);

}  // namespace trainer
