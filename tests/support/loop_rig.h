// Runs the training loop on the rig, and keeps what it logged.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "optim/loss_scaler.h"
#include "tests/support/rig.h"
#include "trainer/setup/experiment.h"

namespace trainer::test {

using Json = nlohmann::json;
using State = std::vector<std::vector<float>>;

struct RankResult {
  Progress progress;
  double loss_scale = 0;
  std::string error;
  State before;
  State after;
};

struct LoopResult {
  std::vector<RankResult> ranks;
  std::vector<Json> records;

  std::vector<Json> field(const std::string& event, const std::string& name) const {
    std::vector<Json> values;
    for (const Json& record : records) {
      if (record["event"] == event) values.push_back(record[name]);
    }
    return values;
  }
};

// Trains from position `first` on. Each rank starts with a copy of the loss scaler.
LoopResult run_experiment(const RigOptions& options, const Experiment& experiment,
                          const LossScaler& initial_scaler, int64_t first = 0);

}  // namespace trainer::test
