// What an engine would take and send, found without allocating anything.
#pragma once

#include <cstdint>

#include "trainer/engine/lanes.h"
#include "trainer/engine/memory_planner.h"
#include "trainer/engine/options.h"
#include "trainer/model/block.h"

namespace trainer {

struct EnginePlan {
  MemoryPlan memory;
  int64_t saved_bytes = 0;       // This rank's part of a checkpoint.
  ByAxis<int64_t> sent_bytes{};  // In one full step, leaving out the few numbers of statistics.
  double idle_share = 0;
};

EnginePlan plan_engine(const Device& device, const Model& model, const EngineOptions& options);

}  // namespace trainer
