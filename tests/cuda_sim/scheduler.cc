#include "tests/cuda_sim/scheduler.h"

#include <algorithm>
#include <thread>

#include "core/error.h"
#include "tests/cuda_sim/host_thread.h"
#include "tests/cuda_sim/memory.h"
#include "tests/cuda_sim/settings.h"

namespace trainer::cuda_sim {
namespace {

constexpr std::chrono::microseconds kPollPause{100};
constexpr std::chrono::milliseconds kSilence{100};
// The best-ranked stream runs as far ahead as it can, which exposes more races than taking turns does.
constexpr uint64_t kMeanWorkPerRanking = 32;

}  // namespace

Scheduler::Scheduler() : settings_(settings_from_environment()), random_(settings_.seed) {}

Scheduler& Scheduler::instance() {
  static Scheduler& scheduler = *new Scheduler;  // Never destroyed: its thread runs until the process ends.
  return scheduler;
}

std::unique_lock<std::recursive_mutex> Scheduler::lock() {
  std::unique_lock guard(mutex_);
  last_call_ = std::chrono::steady_clock::now();
  return guard;
}

void Scheduler::restart(const Settings& settings) {
  drop_work();
  settings_ = settings;
  random_.seed(settings.seed);
  fault_.clear();
  barrier_sites_.clear();
  waits_ = 0;
}

cudaStream_t Scheduler::create_stream(int device) {
  return ranking_.emplace_back(&streams_.emplace_back(CUstream_st{.device = device}));
}

cudaError_t Scheduler::status() const {
  return fault_.empty() ? cudaSuccess : refuse(cudaErrorLaunchFailure, fault_);
}

void Scheduler::enqueue_polled(cudaStream_t stream, Condition poll) {
  ensure(!stream->capture, "a collective was captured, which the simulator does not model");
  std::call_once(thread_started_, [this] { std::thread([this] { run_for_silent_host(); }).detach(); });
  ++polled_;
  stream->work.emplace_back([this, work = std::move(poll)] {
    const bool done = work();
    if (done) --polled_;
    return done;
  });
}

bool Scheduler::ignores_next_wait() {
  if (waits_ == settings_.wait_period) waits_ = 0;
  return settings_.ignored_waits.contains(++waits_);
}

bool Scheduler::ignores_barrier(const std::source_location& site) {
  if (settings_.ignored_barrier == 0) return false;
  const std::string name = std::string(site.file_name()) + ":" + std::to_string(site.line());
  if (std::ranges::find(barrier_sites_, name) == barrier_sites_.end()) barrier_sites_.push_back(name);
  return name == ignored_barrier_site();
}

std::string Scheduler::ignored_barrier_site() const {
  const int64_t number = settings_.ignored_barrier;
  return number > 0 && number <= std::ssize(barrier_sites_) ? barrier_sites_[number - 1] : "";
}

void Scheduler::drop_work() {
  for (CUstream_st& stream : streams_) stream.work.clear();
  polled_ = 0;
}

bool Scheduler::run_one() {
  if (random_() % kMeanWorkPerRanking == 0) std::ranges::shuffle(ranking_, random_);
  try {
    for (cudaStream_t stream : ranking_) {
      if (stream->work.empty()) continue;
      set_running_device(stream->device);
      if (stream->work.front()()) {
        stream->work.pop_front();
        return true;
      }
    }
  } catch (const std::exception& error) {
    fault_ = error.what();
  }
  return false;
}

bool Scheduler::run_while_possible(const Condition& reached) {
  std::ranges::shuffle(ranking_, random_);
  bool stuck = false;
  while (fault_.empty() && !stuck && !reached()) stuck = !run_one();
  close_device_memory();
  if (!fault_.empty()) drop_work();
  return !stuck || !fault_.empty();
}

cudaError_t Scheduler::run_until(const Condition& reached) {
  if (const cudaError_t refusal = require_no_capture("a wait")) return refusal;
  for (;; std::this_thread::sleep_for(kPollPause)) {
    const auto guard = lock();
    if (run_while_possible(reached)) return status();
  }
}

cudaError_t Scheduler::run_all() {
  return run_until([this] {
    return std::ranges::all_of(streams_, [](const CUstream_st& stream) { return stream.work.empty(); });
  });
}

cudaError_t Scheduler::query(const Condition& reached) {
  if (const cudaError_t refusal = require_no_capture("a query")) return refusal;
  const auto guard = lock();
  const bool done = reached() || (random_() % 2 == 0 && run_while_possible(reached));
  return done ? status() : cudaErrorNotReady;
}

void Scheduler::run_for_silent_host() {
  for (;; std::this_thread::sleep_for(10 * kPollPause)) {
    const std::scoped_lock guard(mutex_);
    if (polled_ > 0 && std::chrono::steady_clock::now() - last_call_ > kSilence) {
      run_while_possible([this] { return polled_ == 0; });
    }
  }
}

const Settings& settings() { return Scheduler::instance().settings(); }

void restart(const Settings& new_settings) {
  const auto guard = Scheduler::instance().lock();
  Scheduler::instance().restart(new_settings);
  this_thread().last_error = cudaSuccess;
}

std::string ignored_barrier_site() {
  const auto guard = Scheduler::instance().lock();
  return Scheduler::instance().ignored_barrier_site();
}

cudaError_t enqueue(cudaStream_t stream, std::function<void()> work) {
  ensure(stream != nullptr, "work was queued on the legacy stream, which nothing here waits for");
  if (const cudaError_t refusal = require_device(stream->device, "the stream")) return refusal;
  const auto guard = Scheduler::instance().lock();
  if (stream->capture_is_spoilt)
    return refuse(cudaErrorStreamCaptureInvalidated, "a refused call has spoilt the capture");
  if (stream->capture) {
    stream->capture->push_back(std::move(work));
  } else {
    stream->work.emplace_back([run = std::move(work)] {
      run();
      return true;
    });
  }
  return cudaSuccess;
}

void enqueue_polled(cudaStream_t stream, std::function<bool()> poll) {
  ensure(stream != nullptr, "work was queued on the legacy stream, which nothing here waits for");
  const auto guard = Scheduler::instance().lock();
  Scheduler::instance().enqueue_polled(stream, std::move(poll));
}

}  // namespace trainer::cuda_sim
