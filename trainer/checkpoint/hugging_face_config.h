// Reads and writes config.json, as transformers 4 and 5 spell it.
#pragma once

#include <filesystem>
#include <string>

#include "trainer/model/spec.h"

namespace trainer {

struct ForeignConfig {
  ModelSpec spec;
  std::string token_ids;  // The start, end and padding ids as a generation_config.json; empty without any.
};

// A setting that changes the maths and is not supported is refused by name.
ForeignConfig read_foreign_config(const std::filesystem::path& file);

// A setting that transformers cannot express is refused by name. `token_ids` may be any generation config.
std::string foreign_config_text(const ForeignConfig& config, DType dtype);

}  // namespace trainer
