// Runs one step of any model on any device: queues all of its work, then waits once, for the loss and the
// norm.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>

#include "comm/chunked_reducer.h"
#include "trainer/engine/actions.h"
#include "trainer/engine/logical_state.h"
#include "trainer/engine/memory.h"
#include "trainer/engine/placement.h"
#include "trainer/engine/replayer.h"

namespace trainer {

struct EngineOptions {
  BatchGeometry geometry;
  PlacementOptions placement;
  bool replay = true;  // Whether actions are replayed as graphs, where the device has them.
};

struct MemoryPlan {
  StateBytes state;
  int64_t total = 0;  // With activations and workspaces.
};

// The bytes that an engine would take on the device. It allocates nothing.
MemoryPlan plan_memory(const Device& device, const Model& model, const EngineOptions& options);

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

// The same on every rank, except for the time.
struct StepResult {
  bool applied = false;  // If not, the loss or the norm was not finite or too large, and nothing has changed.
  double loss = 0;       // Mean per scored target, before the update.
  double grad_norm = 0;  // Unscaled, before clipping.
  double learning_rate = 0;  // The one used, which Adafactor may choose for itself.
  Votes votes{};
  double communication_wait_ms = 0;
};

class Engine : public Immovable {
 public:
  // The weights are zero until `state()` is given some. The three references must outlive the engine.
  Engine(Device& device, Communicator& communicator, const Model& model, const EngineOptions& options);

  LogicalState& state() { return state_; }
  const Kernels& kernels() const { return *kernels_; }

  // The batch must have scored targets.
  StepResult train(const Batch& batch, const StepRequest& request);
  // After a step that was not applied: the first tensor whose gradient is not finite, or else "". Every rank
  // calls it.
  std::string first_bad_tensor() { return {}; }
  // The sum of the losses of the batch's scored targets, over all ranks.
  double evaluate(const Batch& batch);

 private:
  void run_blocks(const Batch& batch, const StepValues& values, bool training);
  void run_action(const Action& action, bool training);
  void run_block(size_t block, const Action& action, bool training);
  void sum_over_ranks();
  const StepValues& download_values();

  const Model& model_;
  BatchGeometry geometry_;
  bool replay_;

  Buffer device_memory_;
  Buffer host_values_;
  EngineMemory memory_;
  Placement& placement_;
  std::unique_ptr<Event> backward_done_;
  std::unique_ptr<Event> gradients_summed_;
  std::unique_ptr<Event> step_done_;
  std::unique_ptr<Stream> compute_;
  std::unique_ptr<Kernels> kernels_;
  Replayer replayer_;
  CommunicationLane lane_;

  LogicalState state_;
};

}  // namespace trainer
