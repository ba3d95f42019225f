// Decides whether the run asked for is the one that a folder holds.
#pragma once

#include "trainer/checkpoint/manifest.h"
#include "trainer/setup/experiment.h"

namespace trainer {

// Prints the differences that checkpoint.allow_changes permits, and refuses any other, showing old and new.
// `manifest` is that of the checkpoint to resume from, or null.
void check_same_run(const Experiment& experiment, Config saved, const Manifest* manifest);

// Checks the source of a branch as `check_same_run` does, except that the keys of
// checkpoint.optimizer_overrides may differ too.
void check_branch(const Experiment& experiment, Config saved, const Manifest* manifest);

}  // namespace trainer
