#include "core/profile/phase_timer.h"

#include <exception>

namespace trainer {
namespace {

thread_local PhaseTimer* running = nullptr;

}  // namespace

PhaseTimer::~PhaseTimer() {
  if (running == this) running = nullptr;
}

void PhaseTimer::start() {
  used_ = 0;
  mark(Phase::kOther);
  running = this;
}

void PhaseTimer::stop() {
  running = nullptr;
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
  if (running != nullptr) outer_ = running->enter(phase);
}

InPhase::~InPhase() noexcept(false) {
  if (running != nullptr && std::uncaught_exceptions() == 0) running->enter(outer_);
}

void wait_for_communication(Stream& compute, Event& event) {
  const InPhase phase(Phase::kCommunication);
  compute.wait(event);
}

}  // namespace trainer
