#include "trainer/data/containers/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "core/error.h"
#include "core/text.h"
#include "core/utf8.h"

namespace trainer {
namespace {

[[noreturn]] void refuse_damaged() {
  throw InputError("its .npy header is damaged; save it again with numpy.save");
}

// The header is a Python dictionary: {'descr':'<u2','fortran_order':False,'shape':(3,4),}. Returns what
// follows a key.
std::string_view after_key(std::string_view dictionary, std::string_view key) {
  const size_t at = dictionary.find(fmt::format("'{}':", key));
  if (at == std::string_view::npos) refuse_damaged();
  return dictionary.substr(at + key.size() + 3);
}

void read_type(std::string_view text, NpyHeader& header) {
  const std::string_view type =
      text.starts_with('\'') ? text.substr(1, text.find('\'', 1) - 1) : "a structure";
  if (type.size() != 3 || (type[1] != 'i' && type[1] != 'u') ||
      std::string_view("1248").find(type[2]) == std::string_view::npos) {
    throw InputError(fmt::format("this .npy array holds {}, but token ids are integers", excerpt(type)));
  }
  if (type[0] == '>') throw InputError("this .npy array is big-endian; save it as little-endian integers");
  if (type[0] != '<' && type[0] != '|') refuse_damaged();
  header.is_signed = type[1] == 'i';
  header.width = type[2] - '0';
}

// Returns how many of the dimensions are over 1.
int read_shape(std::string_view text, NpyHeader& header) {
  constexpr int64_t kMostIds = int64_t{1} << 56;
  if (!text.starts_with('(') || text.find(')') == std::string_view::npos) refuse_damaged();
  text = text.substr(1, text.find(')') - 1);
  if (text.ends_with(',')) text.remove_suffix(1);
  header.count = 1;
  int long_dimensions = 0;
  for (const std::string& field : split_fields(text.empty() ? "1" : text, ',')) {
    const int64_t length = parse_integer(field).value_or(-1);
    if (length < 0 || length > kMostIds / std::max<int64_t>(header.count, 1)) refuse_damaged();
    header.count *= length;
    long_dimensions += length > 1 ? 1 : 0;
  }
  return long_dimensions;
}

}  // namespace

bool has_npy_magic(std::string_view start) { return start.starts_with("\x93NUMPY"); }

NpyHeader read_npy_header(std::string_view start) {
  // The magic is followed by two bytes of version, and by the size of the dictionary in two or four.
  if (start.size() < 12 || start[6] < 1 || start[6] > 3) refuse_damaged();
  const int64_t first = start[6] == 1 ? 10 : 12;
  int64_t length = 0;
  for (int64_t at = first - 1; at >= 8; --at) length = 256 * length + static_cast<uint8_t>(start[at]);
  NpyHeader header{.size = first + length};
  if (header.size > std::ssize(start)) refuse_damaged();
  std::string dictionary(start.substr(first, length));
  std::erase(dictionary, ' ');
  read_type(after_key(dictionary, "descr"), header);
  if (read_shape(after_key(dictionary, "shape"), header) > 1 &&
      !after_key(dictionary, "fortran_order").starts_with("False")) {
    throw InputError("this .npy array is stored column by column; save numpy.ascontiguousarray of it");
  }
  return header;
}

}  // namespace trainer
