// Finds the files that a source names, and tells what each holds.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "trainer/data/source.h"

namespace trainer {

struct InputFile {
  // Returns false for a file of token ids.
  bool needs_tokenizer() const { return format == TokenFormat::kText || format == TokenFormat::kJsonl; }

  std::string path;    // For a Megatron pair, this is the .bin.
  TokenFormat format;  // The format stays kDetect if a header or an index describes the file.
  bool compressed = false;
};

struct FindOptions {
  bool json_is_text = false;  // A plain ".json" file is not taken for JSONL.
  std::string extension;      // If set, only files that end so count as data below a folder.
  std::vector<std::filesystem::path> avoided;
};

struct FoundFiles {
  // The notes tell the user what was taken from below a folder, and what was left out and why.
  std::vector<std::string> notes;
  std::vector<InputFile> files;  // The files are sorted bytewise by path.
};

// A source that stands for no file is an InputError, and so is a file that cannot be what its name says.
FoundFiles find_files(const Source& source, const FindOptions& options = {});

}  // namespace trainer
