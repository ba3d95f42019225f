#include "trainer/config/keys.h"

#include <utility>

#include "trainer/config/config.h"
#include "trainer/config/key_table.h"

namespace trainer {

std::vector<Key> keys_of(Config& config) {
  KeyTable table;
  config.for_each_section([&](auto& section) { declare(table, section); });
  return std::move(table.keys);
}

}  // namespace trainer
