// CSV and TSV, as people and spreadsheets save them. The header is the row that names the columns of a
// record, and it shows the separator too.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>

#include "core/utf8.h"
#include "trainer/data/byte_stream.h"
#include "trainer/data/containers/record_json.h"
#include "trainer/data/containers/table_rows.h"

namespace trainer {
namespace {

constexpr size_t kRowsSearched = 50;

struct Separator {
  char byte;
  const char* description;
};
constexpr std::array<Separator, 4> kSeparators = {
    {{',', "CSV"}, {'\t', "TSV"}, {';', "CSV with semicolons"}, {'|', "CSV with vertical bars"}}};
// A table of one column has no separator. UTF-8 never has this byte.
constexpr char kNoSeparator = '\xff';

// A space before a quoted name keeps the quotes from being taken off with the others.
std::vector<std::string> names_in(const TableRow& row) {
  std::vector<std::string> names;
  for (const std::string& cell : row.cells) {
    const size_t first = cell.find_first_not_of(" \"");
    names.push_back(
        first == std::string::npos ? "" : cell.substr(first, cell.find_last_not_of(" \"") + 1 - first));
  }
  while (!names.empty() && names.back().empty()) names.pop_back();
  return names;
}

struct Header {
  Separator separator = kSeparators[0];
  TableRow row;
  int64_t columns_read = 0;
};

// Of rows that name no known column, the first that has several cells is taken for the header.
bool is_likelier_header(const TableRow& row, const TableRow& other) {
  if (row.filled() < 2 || other.filled() < 2 || row.line == other.line) return row.filled() > other.filled();
  return row.line < other.line;
}

// Looks at the first rows under each separator. A row below others counts only if those are narrower or end
// in an empty row, as a title does. Otherwise a row of data that happened to say "text" would be taken for
// the header.
std::optional<Header> find_header(const std::string& path, const std::string& start, char usual_separator,
                                  const Columns& columns) {
  std::array separators = kSeparators;
  std::ranges::stable_partition(separators, [&](Separator one) { return one.byte == usual_separator; });
  Header best;
  TableRow likeliest;  // If no row will do, the error is about this one.
  std::string hint;
  for (const Separator& separator : separators) {
    TableRows rows(path, start, [](std::string&, size_t) { return false; }, separator.byte);
    size_t widest = 0;
    for (size_t i = 0; i < kRowsSearched; ++i) {
      std::optional<TableRow> row = rows.next();
      if (!row) break;
      const size_t width = row->filled();
      if (is_likelier_header(*row, likeliest)) likeliest = *row;
      const std::vector<std::string> names = names_in(*row);
      if (columns.make_a_record(names)) {
        const int64_t columns_read = std::ranges::count_if(names, columns.is_read);
        if (width <= widest) {
          hint = fmt::format(". If line {} is the header, put an empty row above it", row->line);
        } else if (columns_read > best.columns_read) {
          best = {separator, std::move(*row), columns_read};
        }
      }
      widest = width == 0 ? 0 : std::max(widest, width);
    }
  }
  if (best.columns_read > 0) return best;
  if (likeliest.cells.empty() && start.size() < kChunkBytes / 2) return std::nullopt;
  throw NoHeaderError(fmt::format("{}:{}: {}. To train on the file as plain text, give it format: text{}",
                                  path, std::max<int64_t>(likeliest.line, 1),
                                  columns.why_no_record(names_in(likeliest)), hint));
}

struct Cells final : Rows {
  size_t size() const override { return rows.size(); }
  int64_t place(size_t row) const override { return rows[row].line; }
  void read(size_t row, Json& out) const override {
    if (!rows[row].problem.empty()) throw InputError(rows[row].problem);
    make_object(names, rows[row].cells, out);
  }

  // Both hold only the columns that are read.
  std::vector<std::string> names;
  std::vector<TableRow> rows;
};

class TableReader final : public RowReader {
 public:
  TableReader(const std::string& path, const Columns& columns, char usual_separator) : stream_(path) {
    std::string start;
    stream_.append_to(start, kChunkBytes);
    refuse_utf16(start, path);
    start = without_byte_order_mark(start);
    const std::optional<Header> header = find_header(path, start, usual_separator, columns);
    if (!header) return;
    header_ = header->row;
    names_ = names_in(header_);
    description_ = header->separator.description;
    if (header_.line > 1) description_ += fmt::format(" from line {}", header_.line);
    choose_columns(path, columns);

    const auto read = [this](std::string& text, size_t count) { return stream_.append_to(text, count); };
    rows_ = std::make_unique<TableRows>(path, std::move(start), read, header->separator.byte);
    std::optional<TableRow> above = rows_->next();
    while (above && above->line < header_.line) above = rows_->next();
    const auto is_padded = [](const std::string& name) { return name.starts_with(' '); };
    if (header_.cells.size() == 1 && header->separator.byte != '\t') {
      rows_->set_separator(kNoSeparator);
    } else if (names_.size() > 1 &&
               std::ranges::all_of(std::span(header_.cells).subspan(1, names_.size() - 1), is_padded)) {
      rows_->drop_padding();
    }
  }

  int64_t position() const override { return stream_.position(); }
  std::string description() const override { return description_; }

  std::unique_ptr<Rows> next() override {
    if (!rows_) return nullptr;
    auto batch = std::make_unique<Cells>();
    for (const size_t column : columns_read_) batch->names.push_back(names_[column]);
    for (size_t bytes = 0; bytes < kChunkBytes;) {
      std::optional<TableRow> row = rows_->next();
      if (!row) {
        rows_.reset();
        break;
      }
      for (const std::string& cell : row->cells) bytes += cell.size() + sizeof(std::string);
      if (row->filled() == 0) continue;
      TableRow& kept = batch->rows.emplace_back(TableRow{.line = row->line, .problem = problem_of(*row)});
      if (!kept.problem.empty()) continue;
      for (const size_t column : columns_read_) kept.cells.push_back(std::move(row->cells[column]));
    }
    return batch;
  }

 private:
  void choose_columns(const std::string& path, const Columns& columns) {
    std::set<std::string_view> seen;
    for (size_t column = 0; column < names_.size(); ++column) {
      if (!columns.is_read(names_[column])) continue;
      columns_read_.push_back(column);
      if (seen.insert(names_[column]).second) continue;
      throw InputError(fmt::format("{}:{}: two columns are called {}; rename one", path, header_.line,
                                   excerpt(names_[column])));
    }
  }

  std::string problem_of(const TableRow& row) const {
    if (!row.problem.empty()) return row.problem;
    // Spreadsheets leave empty cells after the last column.
    size_t count = row.cells.size();
    while (count > names_.size() && row.cells[count - 1].find_first_not_of(' ') == std::string::npos) --count;
    if (count != names_.size()) {
      return fmt::format("the row has {} cell{}, but the header names {} column{}; {}", count,
                         count == 1 ? "" : "s", names_.size(), names_.size() == 1 ? "" : "s",
                         count > names_.size() ? "a cell that holds the separator must be in quotes"
                                               : "it starts with " + excerpt(row.cells[0]));
    }
    // Tables that were joined end to end leave such a row, which in a table of one column may be meant as
    // text.
    return names_.size() > 1 && row.cells == header_.cells ? "the row repeats the header" : "";
  }

  ByteStream stream_;
  std::string description_ = "an empty table";
  TableRow header_;
  std::vector<std::string> names_;
  std::vector<size_t> columns_read_;
  std::unique_ptr<TableRows> rows_;  // This is null after the last row.
};

template <char kUsualSeparator>
std::unique_ptr<RowReader> open_table(const std::string& path, const Columns& columns) {
  return std::make_unique<TableReader>(path, columns, kUsualSeparator);
}

}  // namespace

Container csv_container() {
  return {.format = TokenFormat::kCsv, .name = "csv", .extensions = {".csv"}, .open = open_table<','>};
}

Container tsv_container() {
  return {.format = TokenFormat::kTsv, .name = "tsv", .extensions = {".tsv"}, .open = open_table<'\t'>};
}

}  // namespace trainer
