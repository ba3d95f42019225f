// Cuts the text of a CSV or TSV file into rows of cells. Arrow splits each row; this counts the lines, and
// notices the stray quotes that Arrow would drop without a word.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/data/containers/arrow_library.h"

namespace trainer {

struct TableRow {
  // Returns how many of the cells have more than spaces in them.
  size_t filled() const;

  int64_t line = 0;  // The row starts in this line, counted from 1.
  std::vector<std::string> cells;
  std::string problem;  // This is empty unless the row is bad.
};

class TableRows {
 public:
  // Appends up to `count` bytes of the file, and returns whether there may be more.
  using Read = std::function<bool(std::string& text, size_t count)>;

  // `start` is the file's first bytes, and `read` gives the rest. Errors name `path`.
  TableRows(const std::string& path, std::string start, Read read, char separator);

  // Returns nothing after the last row.
  std::optional<TableRow> next();

  // These two apply to the rows that follow. Padding is one space after each separator.
  void set_separator(char separator) { separator_ = separator; }
  void drop_padding();

 private:
  enum class Place : uint8_t { kCellStart, kAfterSeparator, kPlain, kQuoted };

  std::string_view unread() const { return std::string_view(text_).substr(taken_); }
  void read_more();
  void drop_padding_from(size_t start);
  size_t split(bool has_quoting, TableRow& row);

  std::string path_;
  const ArrowLibrary& library_;
  Read read_;
  char separator_;
  std::string text_;
  size_t taken_ = 0;  // The rows so far have taken this much of `text_`.
  bool ended_ = false;
  int64_t line_ = 1;
  std::vector<bool> was_quoted_;  // This has an entry for each cell of the row that was split last.
  // After a stray quote, the lines that it took in are split again. This limits how many more bytes may be.
  int64_t bytes_to_split_again_;
  std::optional<Place> padding_place_;  // If padding is dropped, the end of `text_` lies at such a place.
};

}  // namespace trainer
