// Gathers the chat templates that a model's folder keeps outside the files that travel with its weights.
#pragma once

#include <filesystem>

#include "core/companions.h"

namespace trainer {

// The template in chat_template.json counts if there is no other. Those in additional_chat_templates/ go,
// with chat_template.jinja, into the list in tokenizer_config.json, which means the same to transformers.
void gather_chat_templates(const std::filesystem::path& folder, Companions& files);

}  // namespace trainer
