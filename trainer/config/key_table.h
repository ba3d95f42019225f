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

  void required() { keys.back().required = true; }
  void may_change(Change change = Change::kFree) { keys.back().change = change; }

  std::vector<Key> keys;
};

}  // namespace trainer
