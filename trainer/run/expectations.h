// Decides whether a run that reached its end has succeeded.
#pragma once

#include "trainer/checkpoint/manifest.h"
#include "trainer/config/config.h"

namespace trainer {

// Throws an error that lists every missed expectation. If none is missed but the weights are unsound, it
// throws one of status kDiverged.
void check_outcome(const ExpectSection& expect, const Progress& progress);

}  // namespace trainer
