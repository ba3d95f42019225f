// Refuses keys that contradict each other. What depends on the data or the model is checked when they are
// opened.
#pragma once

#include <vector>

#include "trainer/config/config.h"
#include "trainer/config/keys.h"

namespace trainer {

void validate(const Config& config, const std::vector<Key>& keys);

}  // namespace trainer
