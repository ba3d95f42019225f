// What the files in sections/ have in common. Each holds one section's values with their defaults, in which
// an empty optional is `null`, or `auto` where the key has that, and up to two functions:
//   declare(table, section)   gives each key its name, type, range and help;
//   settle(section, config)   refuses keys that contradict each other, and fills in defaults that depend on
//   others.
// What depends on the data, the model or the hardware is checked when those are opened.
#pragma once

namespace trainer {

struct Config;
class KeyTable;

}  // namespace trainer
