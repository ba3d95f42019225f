// Writes scalars as a TensorBoard event file. Being a copy of metrics.jsonl, it gives up with a warning where
// it cannot write.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/file.h"

namespace trainer {

class TensorBoardLog {
 public:
  using Scalars = std::vector<std::pair<std::string, double>>;

  // Starts a file that sorts after those in `folder`, and rewinds to `step`.
  TensorBoardLog(const std::filesystem::path& folder, int64_t step);

  // Tells readers to forget what was written for later steps, here or in an earlier file.
  void rewind(int64_t step);
  void write(int64_t step, const Scalars& scalars);
  void close();

 private:
  void append_event(int64_t step, const std::string& content);

  std::optional<OutputFile> file_;
};

}  // namespace trainer
