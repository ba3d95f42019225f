#include "trainer/loop/tracer.h"

#include <fmt/format.h>

#include <algorithm>

#include "comm/net/socket.h"
#include "trainer/metrics/console.h"

namespace trainer {
namespace {

// This is well within what the control channel takes at once.
constexpr size_t kBytesPerMessage = size_t{4} << 20;

std::filesystem::path trace_path(const Config& config) {
  return std::filesystem::path(config.run.dir) / "trace.json";
}

}  // namespace

void Tracer::before_step(int64_t step) {
  const ProfileSection& profile = context_.experiment.config.profile;
  if (!profile.start_step) return;
  if (step > profile.last_step()) {
    finish();
  } else if (step >= *profile.start_step && !started_) {
    start();
  }
}

void Tracer::start() {
  started_ = true;
  encoder_.emplace(context_.job.rank(), host_name(), agree_on_zero());
  profiler_.emplace(context_.engine.device());
}

// Hosts agree as closely as a barrier allows. The ranks of one host have one clock, and so agree exactly.
Profiler::Clock::time_point Tracer::agree_on_zero() const {
  using Clock = Profiler::Clock;
  const std::vector<std::string> hosts = context_.job.all_gather(host_name());
  const std::vector<Clock::rep> times = context_.job.all_gather(Clock::now().time_since_epoch().count());
  const auto first_here = std::ranges::find(hosts, host_name()) - hosts.begin();
  return Clock::time_point(Clock::duration(times[first_here]));
}

void Tracer::flush() {
  if (!profiler_) return;
  Job& job = context_.job;
  const std::string own = encoder_->encode(profiler_->take_ended());
  const size_t longest = std::ranges::max(job.all_gather(own.size()));
  std::vector<std::string> by_rank(job.size());
  for (size_t sent = 0; sent < longest; sent += kBytesPerMessage) {
    const std::vector<std::string> pieces =
        job.gather(own.substr(std::min(sent, own.size()), kBytesPerMessage));
    for (size_t rank = 0; rank < pieces.size(); ++rank) by_rank[rank] += pieces[rank];
  }
  for (const std::string& lines : by_rank) {
    if (!lines.empty()) use_file([&](TraceFile& file) { file.append(lines); });
  }
}

void Tracer::use_file(const std::function<void(TraceFile&)>& action) {
  if (failed_) return;
  try {
    if (!file_) file_.emplace(trace_path(context_.experiment.config));
    action(*file_);
  } catch (const std::exception& error) {
    failed_ = true;
    warn(fmt::format("{}; the run goes on without the rest of its trace", error.what()));
  }
}

void Tracer::finish() {
  if (!profiler_) return;
  profiler_->wait();
  flush();
  profiler_.reset();
  if (file_) use_file(&TraceFile::close);
  if (!failed_)
    context_.reporter.remark(fmt::format("wrote {}, for Perfetto or chrome://tracing",
                                         trace_path(context_.experiment.config).string()));
  file_.reset();
}

}  // namespace trainer
