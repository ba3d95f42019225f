// The header of a NumPy .npy file of token ids.
#pragma once

#include <cstdint>
#include <string_view>

namespace trainer {

// The header must lie within this many bytes. NumPy itself refuses one of over 10,000.
inline constexpr int64_t kMaxNpyHeaderBytes = 65536;

struct NpyHeader {
  int64_t size = 0;   // The ids start at this byte.
  int64_t width = 0;  // Each id takes this many bytes.
  bool is_signed = false;
  int64_t count = 0;
};

bool has_npy_magic(std::string_view start);

// Anything but little-endian integers, row after row, is an InputError that names no file.
NpyHeader read_npy_header(std::string_view start);

}  // namespace trainer
