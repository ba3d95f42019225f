// Turns the `optim` keys into the plain options of optim/.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "trainer/config/config.h"
#include "trainer/engine/options.h"
#include "trainer/nn/parameter_table.h"

namespace trainer {

// Returns nothing for a config that does not train.
std::optional<OptimizerOptions> optimizer_options(const Config& config);

// Returns the value for `ModelOptions::is_frozen`. A config that does not train freezes everything.
std::function<bool(const std::string& name)> frozen_tensors(const Config& config);

// A pattern that matches no tensor is refused, and so is freezing them all.
std::vector<ParameterSettings> parameter_settings(const Config& config, const ParameterTable& table);

// Whether a schedule can set the optimizer's momentum, or its first beta.
bool has_momentum(const Config& config);

// Lines for the console: the optimizer with every effective argument, and then each group.
std::vector<std::string> describe_optimizer(const Config& config, const ParameterTable& table);

}  // namespace trainer
