// The little JSON that commands print and read, apart from the library's heavy header.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace trainer {

// In quotes; bytes that are not UTF-8 are replaced.
std::string json_string(const std::string& text);

struct RecordedStep {
  int64_t step = 0;
  int64_t position = 0;  // Of its first sample.
};

// Nothing unless the line is a `train` record of metrics.jsonl that gives its position.
std::optional<RecordedStep> read_train_record(std::string_view line);

}  // namespace trainer
