// Searches the settings that save memory for those that cost the least speed.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "trainer/setup/parallel_layout.h"

namespace trainer {

// Returns the overrides with which the run fits, or none if nothing does. `config_with` gives the config with
// some overrides.
std::vector<std::string> cheapest_fit(
    const std::function<Config(const std::vector<std::string>&)>& config_with, const Task& task,
    const Hardware& hardware);

}  // namespace trainer
