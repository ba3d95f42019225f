// Finds the valid key that an unknown one was probably meant to be.
#pragma once

#include <string>
#include <vector>

#include "trainer/config/keys.h"

namespace trainer {

// Whether `key` is `name` itself or lies in the section `name`.
bool covers(const std::string& name, const std::string& key);

bool is_key_or_section(const std::string& name, const std::vector<Key>& keys);

// `did you mean "weight_decay"?`, with the full path if that lies in another section. `value` was given to
// `name`.
std::string suggest_key(const std::string& name, const Node& value, const std::vector<Key>& keys);

}  // namespace trainer
