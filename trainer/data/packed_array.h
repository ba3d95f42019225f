// Reads and writes little-endian values as a file holds them, where they need not be aligned.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace trainer {

template <typename T>
T value_at(std::string_view bytes, int64_t index) {
  T value;
  std::memcpy(&value, bytes.data() + index * int64_t{sizeof value}, sizeof value);
  return value;
}

template <typename T>
std::string_view bytes_of_value(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <typename Values>
std::string_view bytes_of_all(const Values& values) {
  return {reinterpret_cast<const char*>(values.data()), std::span(values).size_bytes()};
}

}  // namespace trainer
