// What simulated collectives and transfers share. Where the real ones would hang or mix buffers up, these
// fault the stream instead.
#pragma once

#include <driver_types.h>

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "tests/cuda_sim/nccl/group.h"

namespace trainer::cuda_sim {

// How long a rank waits for a peer: CUDA_SIM_NCCL_PATIENCE seconds, or 120.
std::chrono::duration<double> patience();

// A process's operations run one at a time in the order of their creation, across streams and groups: the
// least that NCCL_LAUNCH_ORDER_IMPLICIT promises.
class Operation : public Immovable {
 public:
  explicit Operation(std::shared_ptr<Group> group);
  ~Operation() override;

  static void enqueue(const std::shared_ptr<Operation>& operation, cudaStream_t stream);

 protected:
  // Shows in our seat that the operation has begun.
  virtual void announce() = 0;
  // Does what can be done now, and returns whether the operation is complete.
  virtual bool proceed() = 0;
  virtual std::string name() const = 0;

  Group& group() const { return *group_; }
  // Whether that rank has begun its side, as `shows_it` tells from its seat. Throws if it never will.
  bool has_begun(int rank, const std::function<bool(const Seat&)>& shows_it);
  void note_progress();

 private:
  bool advance();

  std::shared_ptr<Group> group_;
  bool begun_ = false;
  bool blocker_shown_ = false;  // Whether the blocker was published in this round of polling.
  std::chrono::steady_clock::time_point last_progress_;
};

}  // namespace trainer::cuda_sim
