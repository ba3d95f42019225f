// Builds a tree from yaml-cpp's parsing events, so that each limit applies before the memory is taken.
#pragma once

#include <cstddef>
#include <functional>
#include <stdexcept>
#include <string>

#include "trainer/config/limits.h"
#include "trainer/config/node.h"

namespace trainer {

// Text that is not YAML. The caller knows best how to name its place.
struct YamlSyntaxError : std::runtime_error {
  YamlSyntaxError(const std::string& cause, int number) : std::runtime_error(cause), line(number) {}

  int line;
};

struct YamlPlace {
  std::function<std::string(int line)> origin_of;  // Lines count from 1.
  std::string path;                                // The key whose value the text is; empty for a file.
  size_t depth = 0;                                // The number of parts in `path`.
};

// Returns the text's one document with its aliases and merge keys expanded, or null if there is none.
// Throws a YamlSyntaxError, or an InputError for valid YAML that no config can be.
Node read_yaml(const std::string& text, const YamlPlace& place, config_limits::CopyBudget& aliases);

}  // namespace trainer
