#include "trainer/data/containers/table_rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/text.h"
#include "trainer/data/containers/container.h"

namespace trainer {
namespace {

// Returns whether each quoted cell of `row` is written in `text` as CSV demands: with its own quotes doubled,
// and nothing after the closing one.
bool is_well_quoted(std::string_view text, const TableRow& row, const std::vector<bool>& was_quoted) {
  size_t at = 0;
  const auto takes = [&](char byte) {
    const size_t place = at++;
    return place < text.size() && text[place] == byte;
  };
  for (size_t i = 0; i < row.cells.size(); ++i, ++at) {
    if (!was_quoted[i]) {
      at += row.cells[i].size();
      continue;
    }
    const auto takes_escaped = [&](char byte) { return takes(byte) && (byte != '"' || takes(byte)); };
    if (!takes('"') || !std::ranges::all_of(row.cells[i], takes_escaped) || !takes('"')) return false;
  }
  return true;
}

// A line ends in a line feed, a carriage return, or both.
int64_t count_lines(std::string_view text) {
  int64_t lines = std::ranges::count(text, '\n');
  for (size_t at = text.find('\r'); at != std::string_view::npos; at = text.find('\r', at + 1))
    lines += text.substr(at).starts_with("\r\n") ? 0 : 1;
  return lines;
}

}  // namespace

size_t TableRow::filled() const {
  return std::ranges::count_if(
      cells, [](const std::string& cell) { return cell.find_first_not_of(" \t") != std::string::npos; });
}

TableRows::TableRows(const std::string& path, std::string start, Read read, char separator)
    : path_(path),
      library_(arrow_library(path)),
      read_(std::move(read)),
      separator_(separator),
      text_(std::move(start)),
      bytes_to_split_again_(4 * kMaxRecordBytes) {}

void TableRows::read_more() {
  text_.erase(0, std::exchange(taken_, 0));
  const size_t known = text_.size();
  ended_ = !read_(text_, std::max(kChunkBytes, known));
  if (ended_ && !text_.empty() && !text_.ends_with('\n')) text_ += '\n';
  drop_padding_from(known);
}

void TableRows::drop_padding() {
  padding_place_ = Place::kCellStart;
  drop_padding_from(taken_);
}

// Arrow takes a quote for the start of a quoted cell only right after a separator, so the spaces go first.
void TableRows::drop_padding_from(size_t start) {
  if (!padding_place_) return;
  Place& place = *padding_place_;
  size_t kept = start;
  for (const char byte : std::string_view(text_).substr(start)) {
    if (place != Place::kAfterSeparator || byte != ' ') text_[kept++] = byte;
    if (place == Place::kQuoted) {
      // A second quote opens the cell again, just as one does at its start.
      if (byte == '"') place = Place::kCellStart;
    } else if (byte == separator_) {
      place = Place::kAfterSeparator;
    } else if (byte == '\n' || byte == '\r' || (place == Place::kAfterSeparator && byte == ' ')) {
      place = Place::kCellStart;
    } else {
      place = byte == '"' && place != Place::kPlain ? Place::kQuoted : Place::kPlain;
    }
  }
  text_.resize(kept);
}

// Returns the size of the next row, or 0 if it does not end within the file or the limit. Arrow sets aside
// room for all the text that it is shown, so it is shown little at first.
size_t TableRows::split(bool has_quoting, TableRow& row) {
  std::pair<TableRow&, std::vector<bool>&> out(row, was_quoted_);
  const auto take = [](void* context, const char* cell, int64_t size, bool was_quoted) {
    auto& [into, quoted] = *static_cast<decltype(out)*>(context);
    into.cells.emplace_back(cell, size);
    quoted.push_back(was_quoted);
  };
  for (size_t shown = 8192;; shown = std::min(4 * shown, kMaxRecordBytes)) {
    while (!ended_ && unread().size() <= shown) read_more();
    row.cells.clear();
    was_quoted_.clear();
    const std::string_view text = unread().substr(0, shown);
    if (text.empty()) return 0;
    std::string cause;
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size is passed too.
    const int64_t size = library_.split_row(text.data(), std::ssize(text), separator_, has_quoting,
                                            {&out, take}, keeping_cause_in(cause));
    if (size < 0) throw InputError(fmt::format("{}:{}: {}", path_, line_, cause));
    // The text that was shown may end between the two bytes of a line's end.
    if (size > 0) return size + (unread().substr(size - 1).starts_with("\r\n") ? 1 : 0);
    if (shown == kMaxRecordBytes || shown >= unread().size()) return 0;
  }
}

std::optional<TableRow> TableRows::next() {
  TableRow row{.line = line_};
  size_t size = split(/*has_quoting=*/true, row);
  if (unread().empty()) return std::nullopt;
  if (size == 0 || !is_well_quoted(unread(), row, was_quoted_)) {
    const std::string problem =
        size == 0
            ? "a cell's opening quote is never closed"
            : "a cell starts with a quote but goes on after the closing one; put all of it in quotes, and "
              "double those within it";
    bytes_to_split_again_ -= static_cast<int64_t>(size == 0 ? unread().size() : size);
    size = split(/*has_quoting=*/false, row);
    if (size == 0) {
      throw InputError(
          fmt::format("{}:{}: the row is over {} long, which is the limit; split it into several", path_,
                      line_, byte_size(kMaxRecordBytes)));
    }
    if (bytes_to_split_again_ < 0) throw InputError(fmt::format("{}:{}: {}", path_, line_, problem));
    // Many programs write TSV with no quoting at all, so there a stray quote is part of the text.
    if (separator_ != '\t') row.problem = problem;
  }
  bytes_to_split_again_ += 16 * static_cast<int64_t>(size);
  line_ += count_lines(unread().substr(0, size));
  taken_ += size;
  return row;
}

}  // namespace trainer
