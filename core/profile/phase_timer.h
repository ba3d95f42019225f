// Splits a step's time on the compute stream into phases, by events that are read after the step's one wait.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/device.h"

namespace trainer {

enum class Phase : uint8_t {
  kForward,
  kLoss,
  kBackward,
  kCommunication,
  kOptimizer,
  kSwapIn,
  kSwapOut,
  kOther
};

// The time of each phase, in milliseconds.
struct PhaseTimes : std::array<double, static_cast<size_t>(Phase::kOther) + 1> {
  double& operator[](Phase phase) { return at(static_cast<size_t>(phase)); }
  double operator[](Phase phase) const { return at(static_cast<size_t>(phase)); }
};

class PhaseTimer : public Immovable {
 public:
  PhaseTimer(Device& device, Stream& compute) : device_(device), compute_(compute) {}
  ~PhaseTimer() override;

  // Between `start` and `stop`, this thread's InPhase scopes mark the stream. Neither call waits.
  void start();
  void stop();
  // Call this only once the stream has reached the point at which `stop` was called.
  PhaseTimes read() const;

 private:
  friend class InPhase;

  struct Mark {
    std::unique_ptr<Event> event;
    Phase phase = Phase::kOther;  // The phase that begins at this mark.
  };

  void mark(Phase phase);
  // Returns the phase that it leaves.
  Phase enter(Phase phase);

  Device& device_;
  Stream& compute_;
  std::vector<Mark> marks_;  // Kept for the next step.
  size_t used_ = 0;
};

// What the compute stream does or waits for within this scope counts as `phase`, not as the enclosing one. It
// records events, so it belongs around a graph, never inside one.
class InPhase {
 public:
  explicit InPhase(Phase phase);
  InPhase(const InPhase&) = delete;
  InPhase& operator=(const InPhase&) = delete;
  ~InPhase() noexcept(false);

 private:
  Phase outer_ = Phase::kOther;
};

// Calls `compute.wait(event)`, and counts the time for which the stream stalls as exposed communication.
void wait_for_communication(Stream& compute, Event& event);

}  // namespace trainer
