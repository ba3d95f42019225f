// Runs the simulated streams' work as late as it can, in a seeded order.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <random>
#include <source_location>
#include <string>
#include <vector>

#include "tests/cuda_sim/simulator.h"

// What a cudaStream_t points to. Each piece of work returns whether it is done.
struct CUstream_st {
  int device = 0;
  std::deque<std::function<bool()>> work;
  std::optional<std::vector<std::function<void()>>> capture;  // Takes new work while a graph is recorded.
  bool capture_is_spoilt = false;                             // A refused call spoils the capture.
};

namespace trainer::cuda_sim {

class Scheduler {
 public:
  using Condition = std::function<bool()>;

  static Scheduler& instance();

  // Every use of the scheduler, of a stream or of an event holds this lock.
  std::unique_lock<std::recursive_mutex> lock();

  const Settings& settings() const { return settings_; }
  void restart(const Settings& settings);
  cudaStream_t create_stream(int device);
  void enqueue_polled(cudaStream_t stream, Condition poll);
  // Counts a call of cudaStreamWaitEvent, and says whether the settings drop it.
  bool ignores_next_wait();
  bool ignores_barrier(const std::source_location& site);
  std::string ignored_barrier_site() const;
  std::mt19937_64& random() { return random_; }

  // `run_until`, `run_all` and `query` take the lock themselves. `query` may answer cudaErrorNotReady without
  // doing any work.
  cudaError_t run_until(const Condition& reached);
  cudaError_t run_all();
  cudaError_t query(const Condition& reached);

  cudaError_t status() const;

 private:
  Scheduler();
  bool run_one();
  bool run_while_possible(const Condition& reached);
  void drop_work();
  [[noreturn]] void run_for_silent_host();

  std::recursive_mutex mutex_;
  Settings settings_;
  std::mt19937_64 random_;
  std::list<CUstream_st> streams_;  // A destroyed stream still finishes its work, so none is ever removed.
  std::vector<cudaStream_t> ranking_;
  std::string fault_;
  std::vector<std::string> barrier_sites_;  // In the order first reached.
  int64_t waits_ = 0;
  int64_t polled_ = 0;
  std::once_flag thread_started_;
  std::chrono::steady_clock::time_point last_call_;
};

}  // namespace trainer::cuda_sim
