// Finds the files that a source names, and tells what each holds.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "trainer/data/source.h"

namespace trainer {

struct InputFile {
  // False for a file of ids.
  bool needs_tokenizer() const { return format == TokenFormat::kText || format == TokenFormat::kJsonl; }

  std::string path;    // Of a Megatron pair, the .bin.
  TokenFormat format;  // kDetect if it has a header or an index, which says more.
  bool compressed = false;
};

// A glob's matches come in bytewise order. With `json_is_text`, a plain ".json" file is not taken for JSONL.
std::vector<InputFile> find_files(const Source& source, bool json_is_text = false);

}  // namespace trainer
