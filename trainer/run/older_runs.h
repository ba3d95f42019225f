// Settings that gave other samples when an earlier version of the program stored a run.
#pragma once

#include <vector>

#include "trainer/checkpoint/manifest.h"
#include "trainer/config/changes.h"
#include "trainer/setup/experiment.h"

namespace trainer {

// Those that read as they did in `saved`, and yet would change the run if it went on from `manifest`.
std::vector<Difference> changes_in_meaning(const Experiment& experiment, const Config& saved,
                                           const Manifest& manifest);

}  // namespace trainer
