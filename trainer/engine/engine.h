// Runs one step of any model on any device: queues all of its work, then waits once, for the loss and the
// norm.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "core/profile/phase_timer.h"
#include "trainer/engine/engine_plan.h"
#include "trainer/engine/graph_cache.h"
#include "trainer/engine/memory.h"
#include "trainer/engine/state_dict.h"

namespace trainer {

struct StepRequest {
  int64_t number = 1;  // Of the update, counting applied ones from 1.
  double learning_rate = 0;
  std::optional<double> momentum;  // In place of the optimizer's `momentum`, or its first beta.
  double loss_scale = 1;
  // An update whose loss or norm is above these is not applied.
  double max_loss = std::numeric_limits<double>::infinity();
  double max_grad_norm = std::numeric_limits<double>::infinity();
  Votes votes{};
};

// The same on every rank, except for the times and the counts of bytes and launches.
struct StepResult {
  bool applied = false;  // If not, the loss or the norm was not finite or too large, and nothing has changed.
  double loss = 0;       // Mean per scored target, before the update.
  double grad_norm = 0;  // Unscaled, before clipping.
  double learning_rate = 0;  // The one used, which Adafactor may choose for itself.
  Votes votes{};
  PhaseTimes times{};
  ByAxis<int64_t> sent_bytes{};
  int64_t graph_launches = 0;
};

class Engine : public Immovable {
 public:
  // The weights are zero until `state()` is given some. The references must outlive the engine. `host` runs
  // an offloaded update.
  Engine(Device& device, Device& host, const Communicators& communicators, const Model& model,
         EngineOptions options);
  ~Engine() override;

  Device& device() { return device_; }
  DType precision() const { return model_.limits.precision; }
  StateDict& state() { return state_; }
  const Kernels& kernels() const { return *kernels_; }
  const GraphCache& graph_cache() const { return graph_cache_; }

  // The batch must have scored targets.
  StepResult train(const Batch& batch, const StepRequest& request);
  // After a step that was not applied: the first tensor whose gradient is not finite, or else "". Every rank
  // calls it.
  std::string first_bad_tensor();
  // The sum of the losses of the batch's scored targets, over all ranks.
  double evaluate(const Batch& batch);
  // The micro-batches of the batch that was run last, with their results. Each is given by only one rank.
  std::vector<MicroResult> results(const Batch& batch) const;

 private:
  UpdateSettings update(const UpdateRequest& request);
  void run_blocks(const Batch& batch, const StepValues& values, bool training);
  const Model& model_for(int64_t length);
  // The leading rows of an [N, C] buffer, as many as the present batch has.
  Tensor in_use(const Tensor& rows) const;
  void exchange(const Action& action);
  void run_chunk(const Batch& batch, const Action& action, bool training);
  void run_part(const Batch& batch, const Action& action, size_t first, size_t end, bool training);
  void run_block(size_t block, const Action& action, bool training);
  const StepValues& download_values();

  Device& device_;
  const Model& model_;
  std::map<int64_t, Model> shortened_;
  const Model* present_ = &model_;  // One of the above.
  EngineOptions options_;
  MemoryUse planned_;
  Buffer device_memory_;
  Buffer host_memory_;
  MemoryPlanner planner_;
  EngineMemory memory_;
  Placement& placement_;
  std::map<std::pair<int64_t, bool>, std::vector<Action>> schedules_;

  std::vector<std::unique_ptr<Event>> delivered_;  // For each p2p buffer: its latest exchange.
  std::unique_ptr<Stream> compute_;
  std::unique_ptr<Kernels> kernels_;
  std::unique_ptr<UpdateKernels> update_kernels_;
  PhaseTimer timer_;
  GraphCache graph_cache_;
  Lanes lanes_;
  StateDict state_;
};

}  // namespace trainer
