// Kernels that compute nothing and list their costs instead. Their tensors need no memory.
#pragma once

#include <functional>
#include <vector>

#include "core/cost/cost.h"
#include "core/kernels.h"

namespace trainer {

// One for each call that `work` makes. Speech's own kernels are not counted.
std::vector<Cost> count_costs(const std::function<void(Kernels&)>& work);

}  // namespace trainer
