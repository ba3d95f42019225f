// Decides whether a run that reached its end has succeeded.
#pragma once

#include "trainer/checkpoint/manifest.h"
#include "trainer/config/config.h"

namespace trainer {

// Throws one error that lists every missed expectation; or else one of status kDiverged if the weights are
// unsound.
void judge_run(const ExpectSection& expect, const Progress& progress);

}  // namespace trainer
