// Every config key, declared once. Parsing, errors, the saved config and the reference page derive from this.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "trainer/config/node.h"
#include "trainer/config/section.h"

namespace trainer {

// Whether a key may differ from the saved run's when a run is resumed.
enum class Change : uint8_t {
  kRefused,  // Unless checkpoint.allow_changes names it.
  kFree,
  kLaterEnd,  // Free if the run then ends no earlier.
};

struct Key {
  std::string name;
  std::string type;
  std::string help;
  Change change = Change::kRefused;
  bool required = false;
  std::function<bool(const Node&)> read;  // Stores the value; false if it is not of the key's type.
  std::function<Node()> write;
};

// The keys, bound to the fields of `config`.
std::vector<Key> keys_of(Config& config);

}  // namespace trainer
