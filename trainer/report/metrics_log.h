// metrics.jsonl: one JSON object a line, written at once and at full precision.
#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "core/file.h"

namespace trainer {

class MetricsLog {
 public:
  using Fields = std::vector<std::pair<const char*, std::variant<int64_t, double, std::string>>>;

  // First drops the records of updates past `step`, which will be made again, and any torn line.
  MetricsLog(const std::filesystem::path& file, int64_t step);

  // Drops those records again, for a rollback.
  void rewind(int64_t step);
  // May be called from any thread. A number that is not finite becomes null.
  void write(const char* event, int64_t step, const Fields& fields);

 private:
  std::mutex mutex_;
  std::filesystem::path path_;
  OutputFile file_;
};

// The step of the file's last record if that says "finished"; else, or with no file, 0.
int64_t finished_step_in(const std::filesystem::path& file);

}  // namespace trainer
