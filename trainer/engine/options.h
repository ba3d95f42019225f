// How the engine spreads a model and its state over ranks.
#pragma once

#include <cstdint>
#include <vector>

#include "comm/collectives/mesh.h"
#include "optim/options.h"
#include "trainer/data/batch.h"

namespace trainer {

struct ReductionOptions {
  bool overlap = true;
  double chunk_bytes = 0;  // 0 is one reduction per tensor, or under ZeRO one per segment.
  bool fp32_accumulation = true;
  bool fp32_transfer = true;
};

// How one parameter is updated.
struct ParameterSettings {
  double rate_multiplier = 1;
  double weight_decay = 0;
  bool frozen = false;
};

struct EngineOptions {
  BatchGeometry geometry;
  Mesh mesh;
  int virtual_stages = 1;
  std::vector<int64_t> layers_per_chunk;  // If empty, chosen to balance the work.

  int zero_stage = 0;
  ReductionOptions reduction;
  bool local = false;  // Each replica steps on its own gradients.
  int64_t local_sync_every = 0;

  OptimizerOptions optimizer;
  std::vector<ParameterSettings> parameters;  // One for each of the table's, or none for the defaults.
  bool replay = true;  // Whether actions are replayed as graphs, where the device has them.

  bool trains() const { return !optimizer.name.empty(); }
  int shards() const { return zero_stage > 0 ? mesh.data : 1; }
};

}  // namespace trainer
