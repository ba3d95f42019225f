// What a section declares its keys to.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "trainer/config/keys.h"
#include "trainer/config/value_types.h"

namespace trainer {

class KeyTable {
 public:
  template <typename T>
  KeyTable& key(const char* name, T& field, const ValueType<T>& type, const char* help) {
    keys.push_back({.name = name,
                    .type = type.description,
                    .help = help,
                    .read =
                        [&field, read = type.read](const Node& node) {
                          std::optional<T> value = read(node);
                          if (value) field = std::move(*value);
                          return value.has_value();
                        },
                    .write = [&field, write = type.write] { return write(field); }});
    return *this;
  }

  // A key that has one possible value in this version.
  template <typename T>
  KeyTable& fixed(const char* name, const T& value, const ValueType<T>& type, const char* help) {
    keys.push_back({.name = name,
                    .type = type.write(value).text + " in this version",
                    .help = help,
                    .read = [value, read = type.read](const Node& node) { return read(node) == value; },
                    .write = [node = type.write(value)] { return node; }});
    return *this;
  }

  KeyTable& fixed(const char* name, const char* word, const char* help) {
    return fixed(name, std::string(word), types::one_of({word}), help);
  }

  void required() { keys.back().required = true; }
  void may_change(Change change = Change::kFree) { keys.back().change = change; }

  std::vector<Key> keys;
};

}  // namespace trainer
