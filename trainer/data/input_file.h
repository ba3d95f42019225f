// Finds the files that a source names, and tells what each holds.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "trainer/data/source.h"

namespace trainer {

struct InputFile {
  bool holds_records() const;
  // Returns false for a file of token ids.
  bool needs_tokenizer() const { return format == TokenFormat::kText || holds_records(); }
  // Returns what follows the path in a message about a line or a row: ":3", or ": row 3".
  std::string after_path(int64_t place) const;

  std::string path;    // For a Megatron pair, this is the .bin.
  TokenFormat format;  // The format stays kDetect if a header or an index describes the file.
  bool compressed = false;
  Fields fields;
};

// Returns the spellings of the formats that need a tokenizer, after "auto".
std::vector<std::pair<std::string, TokenFormat>> text_formats();
// Returns a text such as "auto, text or jsonl".
std::string describe_formats(const std::vector<std::pair<std::string, TokenFormat>>& formats);

struct FindOptions {
  bool json_is_text = false;  // A plain ".json" file is text, unless it is an array of records.
  std::string extension;      // If set, only files that end so count as data below a folder.
  std::vector<std::filesystem::path> avoided;
  std::string text_key = "text";
  bool is_validation = false;  // This chooses the split of a dataset that `save_to_disk` wrote.
};

struct FoundFiles {
  // The notes tell the user what was taken from below a folder, and what was left out and why.
  std::vector<std::string> notes;
  std::vector<InputFile> files;  // The files are sorted bytewise by path.
};

// A source that stands for no file is an InputError, and so is a file that cannot be what its name says.
FoundFiles find_files(const Source& source, const FindOptions& options = {});

}  // namespace trainer
