// Turns a YAML tree into a Config, refusing what is unknown, mistyped or contradictory; and back.
#pragma once

#include <string>

#include "trainer/config/config.h"
#include "trainer/config/interpolate.h"
#include "trainer/config/node.h"

namespace trainer {

// `layers` comes from load_layers.
Config parse_config(const Node& layers, const Variables& variables, bool trains = true);

// Every key with its value: a valid config file that gives the same Config.
std::string to_yaml(const Config& config);
// Reads that back. `name` stands for it in errors.
Config parse_saved_config(const std::string& yaml, const std::string& name);

// A Markdown table of all keys.
std::string key_reference();

}  // namespace trainer
