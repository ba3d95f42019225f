// What the small files beside a tokenizer.json say: named special tokens, and the chat template.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "core/companions.h"

namespace trainer {

struct CompanionSettings {
  // Errors name the file in `folder`.
  CompanionSettings(const Companions& files, const std::filesystem::path& folder);

  std::optional<std::string> start_token;
  std::optional<std::string> end_token;
  std::optional<std::string> chat_template;
  std::string chat_template_file;
  std::vector<int64_t> stop_ids;  // Of the generation config.
};

}  // namespace trainer
