// The files of text or records that `tokenize` and `train-tokenizer` read, and the options for reading them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "trainer/cli/command.h"
#include "trainer/data/input_file.h"

namespace trainer {

struct TextInputs {
  void add_options(Usage& usage);

  // A file of tokens is refused with `advice`. A search below a folder does not enter `avoided`.
  std::vector<InputFile> files(const char* advice,
                               const std::vector<std::filesystem::path>& avoided = {}) const;

  std::vector<std::string> paths;
  TokenFormat format = TokenFormat::kDetect;
  std::string text_key;
  bool skip_bad = false;
  std::optional<int64_t> threads;
};

}  // namespace trainer
