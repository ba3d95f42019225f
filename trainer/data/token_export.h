// Tokenizes files into one Megatron pair.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "trainer/data/tokenizing.h"

namespace trainer {

struct ExportedTokens {
  int64_t documents = 0;
  int64_t tokens = 0;
  int64_t bad_records = 0;
};

// PREFIX.bin and PREFIX.idx are replaced only once both are complete.
ExportedTokens export_tokens(std::span<const InputFile> files, Tokenizing& tokenizing,
                             const std::string& prefix);

}  // namespace trainer
