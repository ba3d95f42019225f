// Finds the valid key that an unknown one was probably meant to be.
#pragma once

#include <string>
#include <vector>

#include "trainer/config/keys.h"

namespace trainer {

// Returns whether `key` is `name` itself or lies in the section `name`.
bool covers(const std::string& name, const std::string& key);

bool is_key_or_section(const std::string& name, const std::vector<Key>& keys);

// Returns advice such as `did you mean "weight_decay"?` for the unknown key `name`, which was given `value`.
// A key of another section is named by its full path.
std::string suggest_key(const std::string& name, const Node& value, const std::vector<Key>& keys);

}  // namespace trainer
