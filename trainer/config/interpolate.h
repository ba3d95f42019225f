// Replaces ${a.b} with another key's value and ${env:NAME} with a variable's. $${ stands for a plain ${.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "trainer/config/node.h"

namespace trainer {

using Variables = std::function<std::optional<std::string>(const std::string& name)>;

// A key that `tree` leaves out is looked up in `defaults`.
Node interpolate(const Node& tree, const Node& defaults, const Variables& variables);

// Returns the tree that `interpolate` turns back into `tree`.
Node escape_interpolation(Node tree);

}  // namespace trainer
