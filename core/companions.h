// The small files that travel with a model's weights, through checkpoints and exports.
#pragma once

#include <array>
#include <map>
#include <string>

namespace trainer {

// Contents by file name.
using Companions = std::map<std::string, std::string>;

inline constexpr std::array kCompanionNames = {"tokenizer.json",          "tokenizer_config.json",
                                               "special_tokens_map.json", "added_tokens.json",
                                               "chat_template.jinja",     "generation_config.json"};

}  // namespace trainer
