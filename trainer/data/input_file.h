// Finds the files that a source names, and tells what each holds.
#pragma once

#include <cstdint>
#include <filesystem>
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

struct FindOptions {
  bool json_is_text = false;  // A plain ".json" file is not taken for JSONL.
  std::string extension;      // If set, only files that end so count as data below a folder.
  std::vector<std::filesystem::path> avoided;
};

struct FoundFiles {
  // Lines for people: what was taken from below a folder, and what was left out and why.
  std::vector<std::string> notes;
  std::vector<InputFile> files;  // In bytewise order.
};

// A source that stands for no file is an InputError, and so is a file that cannot be what its name says.
FoundFiles find_files(const Source& source, const FindOptions& options = {});

}  // namespace trainer
