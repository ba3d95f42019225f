// Reads the special tokens and the chat template from the small files beside a tokenizer.json.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/companions.h"
#include "trainer/tokenizer/added_tokens.h"

namespace trainer {

struct CompanionSettings {
  // Errors name the file in `folder`.
  CompanionSettings(const Companions& files, const std::filesystem::path& folder);

  std::optional<std::string> start_token;
  std::optional<std::string> end_token;
  std::map<std::string, std::string> named_tokens;  // The keys are names such as "pad_token".
  std::vector<ListedToken> listed_tokens;           // They are in the order in which transformers adds them.
  std::optional<std::string> chat_template;
  std::string chat_template_file;
  std::vector<int64_t> stop_ids;  // These come from generation_config.json.
};

}  // namespace trainer
