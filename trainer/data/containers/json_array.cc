#include "trainer/data/containers/json_array.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "core/text.h"
#include "core/utf8.h"
#include "trainer/data/byte_stream.h"
#include "trainer/data/containers/record_json.h"

namespace trainer {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";

struct Items final : Rows {
  struct Item {
    std::string text;
    int64_t line = 0;
  };

  size_t size() const override { return items.size(); }
  int64_t place(size_t row) const override { return first_row + static_cast<int64_t>(row); }

  void read(size_t row, Json& out) const override {
    try {
      parse_record_json(items[row].text, out);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}; the record starts in line {}", error.what(), items[row].line));
    }
  }

  int64_t first_row = 0;
  std::vector<Item> items;
};

// Finds only where each item ends, by its brackets and quotes. The items are parsed on other threads.
class JsonArrayReader final : public RowReader {
 public:
  explicit JsonArrayReader(const std::string& path) : path_(path), stream_(path) {
    refill();
    unread_ = without_byte_order_mark(unread_);
    const std::optional<char> first = skip_blanks();
    ended_ = !first;
    if (ended_) return;
    if (first != '[') refuse("it does not start with [, as an array does; for JSONL, leave format out");
    unread_.remove_prefix(1);
    if (skip_blanks() == ']') take_end();
  }

  int64_t position() const override { return stream_.position(); }
  std::string description() const override { return "a JSON array"; }

  std::unique_ptr<Rows> next() override {
    if (ended_) return nullptr;
    auto batch = std::make_unique<Items>();
    batch->first_row = row_;
    for (size_t bytes = 0; bytes < kChunkBytes && !ended_;) {
      bytes += sizeof(Items::Item) + batch->items.emplace_back(take_item()).text.size();
      const std::optional<char> after = skip_blanks();
      if (!after) refuse_cut();
      if (after == ']') {
        take_end();
      } else if (after == ',') {
        unread_.remove_prefix(1);
        ++row_;
      } else {
        refuse(fmt::format("a comma or ] must follow the record, not {}", excerpt(unread_.substr(0, 1))));
      }
    }
    return batch;
  }

 private:
  [[noreturn]] void refuse(const std::string& cause) const {
    throw InputError(fmt::format("{}: row {}, line {}: {}", path_, row_, line_, cause));
  }

  [[noreturn]] void refuse_cut() const {
    refuse("the file ends before its array does; it is cut short, or a bracket or a quote is missing");
  }

  // Returns whether there is anything to read.
  bool refill() {
    if (unread_.empty() && has_more_) {
      has_more_ = stream_.append_to(block_.erase(), kChunkBytes);
      unread_ = block_;
    }
    return !unread_.empty();
  }

  // Returns the next byte that is not blank, and leaves it unread.
  std::optional<char> skip_blanks() {
    for (; refill(); unread_.remove_prefix(1)) {
      if (kBlanks.find(unread_[0]) == std::string_view::npos) return unread_[0];
      if (unread_[0] == '\n') ++line_;
    }
    return std::nullopt;
  }

  void take_end() {
    unread_.remove_prefix(1);
    ended_ = true;
    if (skip_blanks()) refuse(fmt::format("{} follows the end of the array", excerpt(unread_)));
  }

  Items::Item take_item() {
    const std::optional<char> first = skip_blanks();
    if (first == ',' || first == ']') refuse("a record is missing; remove the comma that has none after it");
    Items::Item item{.line = line_};
    for (bool is_whole = false; !is_whole;) {
      if (!refill()) refuse_cut();
      const std::optional<size_t> end = find_end();
      is_whole = end.has_value();
      item.text += unread_.substr(0, end.value_or(unread_.size()));
      unread_.remove_prefix(end.value_or(unread_.size()));
      if (item.text.size() > kMaxRecordBytes) {
        refuse(fmt::format("the record is over {} long, which is the limit; split it into several",
                           byte_size(kMaxRecordBytes)));
      }
    }
    return item;
  }

  // Returns where the current item ends in `unread_`, or nothing if it goes on past it.
  std::optional<size_t> find_end() {
    for (size_t at = 0; at < unread_.size(); ++at) {
      const char byte = unread_[at];
      if (in_string_) {
        if (byte == '\n') refuse("a string is not closed in its line; write a line break in it as \\n");
        in_string_ = is_escaped_ || byte != '"';
        is_escaped_ = !is_escaped_ && byte == '\\';
      } else if (byte == '"') {
        in_string_ = true;
      } else if (byte == '{' || byte == '[') {
        ++depth_;
      } else if (depth_ == 0 && (byte == ',' || byte == ']' || byte == '}')) {
        return at;
      } else if (byte == '}' || byte == ']') {
        if (--depth_ == 0) return at + 1;
      } else if (byte == '\n') {
        ++line_;
      }
    }
    return std::nullopt;
  }

  std::string path_;
  ByteStream stream_;
  std::string block_;
  std::string_view unread_;  // This is the end of `block_`.
  bool has_more_ = true;
  bool ended_ = false;
  int64_t row_ = 1;
  int64_t line_ = 1;
  int64_t depth_ = 0;
  bool in_string_ = false;
  bool is_escaped_ = false;
};

}  // namespace

// A first line that is a whole array, with more lines after it, is only a bad record of JSONL.
bool starts_json_array(std::string_view start) {
  start = without_byte_order_mark(start);
  start.remove_prefix(std::min(start.size(), start.find_first_not_of(kBlanks)));
  if (!start.starts_with('[')) return false;
  const std::string_view line = start.substr(0, start.find('\n'));
  const size_t next_line = start.find_first_not_of(kBlanks, line.size());
  if (next_line == std::string_view::npos) return true;
  const size_t item = start.find_first_not_of(kBlanks, 1);
  const char last = line[line.find_last_not_of(kBlanks)];
  return last != ']' && (start[item] == '{' || start[next_line] != '{' || last == '[');
}

Container json_array_container() {
  return {.format = TokenFormat::kJsonArray,
          .name = "json",
          .extensions = {".json"},
          .places = Container::Places::kRows,
          .open = [](const std::string& path, const Columns& /*columns*/) -> std::unique_ptr<RowReader> {
            return std::make_unique<JsonArrayReader>(path);
          }};
}

}  // namespace trainer
