#include "trainer/speech/field_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <vector>

#include "core/error.h"
#include "core/file.h"
#include "core/utf8.h"

namespace trainer {

void for_each_line(const std::filesystem::path& path,
                   const std::function<void(int64_t line, LineFields)>& visit) {
  constexpr std::string_view kBlanks = " \t\r\f\v";
  const std::string text = read_file(path);
  refuse_utf16(text, path.string());
  if (text.find('\0') != std::string::npos) {
    throw InputError(
        fmt::format("{}: this is not text; expected a list, a tokens file or a lexicon", path.string()));
  }
  const char ending = text.find('\n') == std::string::npos ? '\r' : '\n';
  std::vector<std::string_view> fields;
  std::string_view rest = text;
  for (int64_t number = 1; !rest.empty(); ++number) {
    std::string_view line = rest.substr(0, rest.find(ending));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    // Concatenated files have a byte-order mark in the middle.
    line = without_byte_order_mark(line);
    fields.clear();
    for (size_t start = line.find_first_not_of(kBlanks); start != std::string_view::npos;) {
      const size_t end = line.find_first_of(kBlanks, start);
      fields.push_back(line.substr(start, end - start));
      start = line.find_first_not_of(kBlanks, end);
    }
    if (!fields.empty()) visit(number, fields);
  }
}

}  // namespace trainer
