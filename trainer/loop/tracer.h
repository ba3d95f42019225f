// Profiles the steps that the `profile` keys name, and brings every rank's spans into one trace.json.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "trainer/loop/loop_context.h"
#include "trainer/metrics/trace_file.h"

namespace trainer {

// Every rank makes the same calls.
class Tracer {
 public:
  explicit Tracer(const LoopContext& context) : context_(context) {}

  // Starts or stops tracing.
  void before_step(int64_t step);
  // Writes the spans that have ended.
  void flush();
  void finish();

 private:
  void start();
  Profiler::Clock::time_point agree_on_zero() const;
  // A failure costs the rest of the trace, with a warning.
  void use_file(const std::function<void(TraceFile&)>& action);

  const LoopContext& context_;
  bool started_ = false;
  std::optional<Profiler> profiler_;
  std::optional<TraceEncoder> encoder_;
  std::optional<TraceFile> file_;  // The leader opens it once there is something to write.
  bool failed_ = false;
};

}  // namespace trainer
