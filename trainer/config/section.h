// Each file in sections/ holds one section's values with their defaults. An empty optional stands for `null`,
// or for `auto` where the key has that. A section has up to three functions, which parsing calls in order:
//   declare(table, section)   gives each key its name, type, range and help;
//   reshape(section, tree)    rewrites other accepted forms of the section's YAML into its keys;
//   settle(section, config)   refuses keys that contradict each other, and fills in dependent defaults.
// What depends on the data, the model or the hardware is checked when those are opened.
#pragma once

namespace trainer {

struct Config;
class KeyTable;

}  // namespace trainer
