// Keeps the tokens of text and JSONL files, by content, tokenizer and chat format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "trainer/data/token_file.h"
#include "trainer/data/tokenizing.h"

namespace trainer {

// A file's tokens, wherever they are.
struct OpenFile {
  std::shared_ptr<const TokenFile> tokens;
  int64_t bad_records = 0;  // That were skipped.
  // Of supervised records, the folder that has `scored`, a byte for each token, and `lines`, an int64 for
  // each record. Otherwise empty.
  std::filesystem::path records;
};

// trainer/tokens in the user's cache folder.
std::filesystem::path default_cache_folder();

// Tokenizes the file unless the cache has it.
OpenFile open_cached(const InputFile& file, Tokenizing& tokenizing, const std::filesystem::path& cache);

}  // namespace trainer
