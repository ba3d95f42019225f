// Times a scope of the training loop on the host, for the metrics and for the trace.
#pragma once

#include <chrono>

#include "core/profile/profiler.h"

namespace trainer {

class Stopwatch {
 public:
  // Adds the scope's time to `milliseconds`.
  Stopwatch(const Label& label, double& milliseconds) : span_(label), milliseconds_(milliseconds) {}
  ~Stopwatch() noexcept(false) {
    milliseconds_ += std::chrono::duration<double, std::milli>(Profiler::Clock::now() - start_).count();
  }

 private:
  Span span_;
  double& milliseconds_;
  Profiler::Clock::time_point start_ = Profiler::Clock::now();
};

template <typename Work>
auto timed(const Label& label, double& milliseconds, const Work& work) {
  const Stopwatch stopwatch(label, milliseconds);
  return work();
}

}  // namespace trainer
