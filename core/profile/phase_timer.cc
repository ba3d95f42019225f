#include "core/profile/phase_timer.h"

#include <exception>

namespace trainer {
namespace {

thread_local PhaseTimer* running_timer = nullptr;

}  // namespace

PhaseTimer::~PhaseTimer() {
  if (running_timer == this) running_timer = nullptr;
}

void PhaseTimer::start() {
  used_ = 0;
  mark(Phase::kOther);
  running_timer = this;
}

void PhaseTimer::stop() {
  running_timer = nullptr;
  mark(Phase::kOther);
}

PhaseTimes PhaseTimer::read() const {
  PhaseTimes times{};
  for (size_t i = 1; i < used_; ++i)
    times[marks_[i - 1].phase] += marks_[i].event->milliseconds_since(*marks_[i - 1].event);
  return times;
}

void PhaseTimer::mark(Phase phase) {
  if (used_ == marks_.size()) marks_.push_back({device_.create_timed_event()});
  Mark& next = marks_[used_++];
  next.phase = phase;
  compute_.record(*next.event);
}

Phase PhaseTimer::enter(Phase phase) {
  const Phase left = marks_[used_ - 1].phase;
  if (phase != left) mark(phase);
  return left;
}

InPhase::InPhase(Phase phase) {
  if (running_timer != nullptr) outer_ = running_timer->enter(phase);
}

InPhase::~InPhase() noexcept(false) {
  if (running_timer != nullptr && std::uncaught_exceptions() == 0) running_timer->enter(outer_);
}

void wait_for_communication(Stream& compute, Event& event) {
  const InPhase phase(Phase::kCommunication);
  compute.wait(event);
}

}  // namespace trainer
