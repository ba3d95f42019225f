// Finds the chat templates among a tokenizer's files, with the precedence that transformers gives them.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "core/companions.h"

namespace trainer {

struct TemplateFile {
  std::string path;  // Errors name this.
  std::string source;
};

struct TemplateFiles {
  // Errors name the file in `folder`.
  TemplateFiles(const Companions& files, const std::filesystem::path& folder);

  // Returns whether either template has this name in its source.
  bool mentions(std::string_view name) const;

  std::optional<TemplateFile> usual;          // transformers calls this one "default".
  std::optional<TemplateFile> tool_use;       // This is for conversations that have tools.
  std::map<std::string, std::string> tokens;  // A template has these variables, such as "eos_token".
};

}  // namespace trainer
