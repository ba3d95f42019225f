#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "trainer/report/formats.h"

namespace trainer::report {
namespace {

constexpr std::string_view kBlank = "-";
// More differing keys than this go below the table, which would otherwise be too wide to read.
constexpr size_t kMostSettingColumns = 4;

std::string cell(fmt::format_string<double> format, double value) {
  return std::isnan(value) ? std::string(kBlank) : fmt::format(format, double{value});
}

std::string count_cell(double value) {
  return value > 0 ? with_commas(std::llround(value)) : std::string(kBlank);
}

// Control characters would command the terminal.
std::string printable(const std::string& text) {
  std::string shown;
  for (const char byte : text) {
    const auto code = static_cast<unsigned char>(byte);
    shown += code < 0x20 || code == 0x7f ? fmt::format("\\x{:02x}", code) : std::string(1, byte);
  }
  return shown;
}

std::string lay_out(const std::vector<Column>& columns) {
  std::vector<std::string> lines(columns.front().cells.size() + 1);
  for (const Column& column : columns) {
    std::vector<std::string> cells = {column.title};
    cells.insert(cells.end(), column.cells.begin(), column.cells.end());
    size_t width = 0;
    for (std::string& text : cells) {
      text = printable(text);
      width = std::max<size_t>(
          width, std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0) != 0x80; }));
    }
    for (size_t row = 0; row < cells.size(); ++row) {
      lines[row] += fmt::format(fmt::runtime(column.numeric ? "{:>{}}  " : "{:<{}}  "), cells[row], width);
    }
  }
  std::string text;
  for (const std::string& line : lines) text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  return text;
}

}  // namespace

std::vector<Column> figure_columns(const Comparison& comparison) {
  std::vector<Column> columns;
  const auto add = [&](const char* title, bool numeric, const auto& text_of) {
    Column column{title, numeric};
    column.cells.reserve(comparison.runs.size());
    for (const Run& run : comparison.runs)
      column.cells.push_back(text_of(run, comparison.validation_of(run)));
    if (columns.empty() || std::ranges::count(column.cells, kBlank) < std::ssize(column.cells))
      columns.push_back(column);
  };
  using Set = const SetDigest&;
  add("run", false, [](const Run& run, Set) { return run.name; });
  add("status", false, [](const Run& run, Set) { return run.digest.status; });
  add("step", true, [](const Run& run, Set) { return with_commas(run.digest.step); });
  add("last loss", true, [](const Run& run, Set) { return cell("{:.4f}", run.digest.last_loss); });
  add("best loss", true, [](const Run& run, Set) { return cell("{:.4f}", run.digest.best_loss); });
  add("last val", true, [](const Run&, Set set) { return cell("{:.4f}", set.last.loss); });
  add("best val", true, [](const Run&, Set set) { return cell("{:.4f}", set.best.loss); });
  add("last WER", true, [](const Run&, Set set) { return cell("{:.2f}%", set.last.wer); });
  add("tokens/s", true, [](const Run& run, Set) { return count_cell(run.digest.tokens_per_second); });
  add("MFU", true, [](const Run& run, Set) { return cell("{:.1f}%", 100 * run.digest.mfu); });
  add("skips", true, [](const Run& run, Set) { return count_cell(run.digest.skips); });
  add("rollbacks", true, [](const Run& run, Set) { return count_cell(run.digest.rollbacks); });
  return columns;
}

std::vector<Column> setting_columns(const Comparison& comparison) {
  std::vector<Column> columns;
  for (const std::string& key : comparison.differing_keys) {
    Column& column = columns.emplace_back(key);
    for (const Run& run : comparison.runs)
      column.cells.push_back(run.settings.empty() ? "?" : run.setting(key));
  }
  return columns;
}

std::string as_table(const Comparison& comparison) {
  std::vector<Column> columns = figure_columns(comparison);
  const std::vector<Column> settings = setting_columns(comparison);
  const std::string footer = comparison.runs.size() > 1 ? printable(comparison.ranking()) + "\n" : "";
  if (settings.size() <= kMostSettingColumns) {
    columns.insert(columns.end(), settings.begin(), settings.end());
    return lay_out(columns) + footer;
  }
  std::vector<Column> by_run = {{"key", false, comparison.differing_keys}};
  for (size_t run = 0; run < comparison.runs.size(); ++run) {
    Column& column = by_run.emplace_back(comparison.runs[run].name);
    for (const Column& setting : settings) column.cells.push_back(setting.cells[run]);
  }
  return lay_out(columns) + footer + "\n" + lay_out(by_run);
}

}  // namespace trainer::report
