#include "trainer/config/keys.h"

#include <algorithm>

#include "core/error.h"
#include "trainer/config/config.h"

namespace trainer {

KeyTable& KeyTable::add(Key key, Reader reader) {
  readers_[key.name] = std::move(reader);
  keys_.push_back(std::move(key));
  return *this;
}

void KeyTable::listed_after(const std::string& name) {
  const auto other = std::ranges::find(keys_, name, &Key::name);
  ensure(other < keys_.end() - 1, "a key is listed after one that has not been declared");
  std::rotate(other + 1, keys_.end() - 1, keys_.end());
}

std::vector<Key> keys_of(const Config& config) {
  Config copy = config;  // A table can write to the fields that it is bound to.
  KeyTable table;
  copy.for_each_section([&](auto& section) { declare(table, section); });
  return table.keys();
}

}  // namespace trainer
