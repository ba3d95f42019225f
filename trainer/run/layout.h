// How an experiment runs on the hardware at hand: precision, micro-batches and memory.
#pragma once

#include "comm/job.h"
#include "trainer/engine/engine.h"
#include "trainer/run/experiment.h"

namespace trainer {

struct Layout {
  Model model;
  EngineOptions engine;
  MemoryPlan memory;

  DType precision() const { return model.limits.precision; }
};

// All ranks call it and get the same micro-batch size. A run that cannot fit is refused with both numbers.
// With no `precision`, the device chooses.
Layout choose_layout(Job& job, const Experiment& experiment, const Device& device,
                     std::optional<DType> precision);

}  // namespace trainer
