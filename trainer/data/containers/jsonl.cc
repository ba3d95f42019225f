// JSONL: one record on each line.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/text.h"
#include "core/utf8.h"
#include "trainer/data/byte_stream.h"
#include "trainer/data/containers/record_json.h"

namespace trainer {
namespace {

constexpr std::string_view kLineBlanks = " \t\r";

// Returns what a line that is not valid JSON seems to be instead.
std::string likely_cause(std::string_view line) {
  line = line.substr(0, line.find_last_not_of(kLineBlanks) + 1);
  line.remove_prefix(line.find_first_not_of(kLineBlanks));
  if (line == "{") return "; a file holds either one record on each line, or one array of records";
  if (line.find("}\r") != std::string_view::npos)
    return "; its lines end in carriage returns, so save it with line feeds";
  return line.starts_with('{') ? "" : "; the line is " + excerpt(line);
}

struct Lines final : Rows {
  size_t size() const override { return lines.size(); }
  int64_t place(size_t row) const override { return lines[row].first; }

  void read(size_t row, Json& out) const override {
    if (is_too_long) {
      throw InputError(
          fmt::format("the line is over {} long, which is the limit; split it into several records",
                      byte_size(kMaxRecordBytes)));
    }
    try {
      parse_record_json(lines[row].second, out);
    } catch (const InputError& error) {
      throw InputError(error.what() + likely_cause(lines[row].second));
    }
  }

  std::string text;
  std::vector<std::pair<int64_t, std::string_view>> lines;  // Blank lines are left out.
};

class JsonlReader final : public RowReader {
 public:
  explicit JsonlReader(const std::string& path) : stream_(path) {}

  int64_t position() const override { return stream_.position(); }
  std::string description() const override { return "JSONL"; }

  std::unique_ptr<Rows> next() override {
    if (ended_) return nullptr;
    if (std::exchange(in_long_line_, false)) drop_rest_of_line();
    auto batch = std::make_unique<Lines>();
    size_t cut = 0;
    while (cut == 0 && !ended_) {
      // Doubling keeps the searches linear.
      ended_ = !stream_.append_to(
          rest_, std::min(std::max(kChunkBytes, rest_.size()), kMaxRecordBytes + 1 - rest_.size()));
      cut = ended_ ? rest_.size() : rest_.rfind('\n') + 1;
      if (cut == 0 && rest_.size() > kMaxRecordBytes) {
        rest_.clear();
        batch->is_too_long = in_long_line_ = true;
        batch->lines.emplace_back(++lines_read_, "");
        return batch;
      }
    }
    batch->text = std::exchange(rest_, rest_.substr(cut));
    for (std::string_view text(batch->text.data(), cut); !text.empty();) {
      std::string_view line = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(text.size(), line.size() + 1));
      line = without_byte_order_mark(line);
      ++lines_read_;
      if (line.find_first_not_of(kLineBlanks) != std::string_view::npos)
        batch->lines.emplace_back(lines_read_, line);
    }
    return batch;
  }

 private:
  void drop_rest_of_line() {
    bool more = true;
    while (more && rest_.find('\n') == std::string::npos)
      more = stream_.append_to(rest_.erase(), kChunkBytes);
    rest_.erase(0, std::min(rest_.find('\n'), rest_.size() - 1) + 1);
  }

  ByteStream stream_;
  std::string rest_;
  int64_t lines_read_ = 0;
  bool ended_ = false;
  bool in_long_line_ = false;
};

}  // namespace

Container jsonl_container() {
  return {.format = TokenFormat::kJsonl,
          .name = "jsonl",
          .extensions = {".jsonl", ".ndjson"},
          .open = [](const std::string& path, const Columns& /*columns*/) -> std::unique_ptr<RowReader> {
            return std::make_unique<JsonlReader>(path);
          }};
}

}  // namespace trainer
