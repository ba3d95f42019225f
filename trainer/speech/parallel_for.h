// Spreads independent jobs of uneven cost, such as decoding files, over threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <future>
#include <vector>

namespace trainer {

// Calls `job` with each number below `count`. The calling thread is one of `threads`.
template <typename Job>
void parallel_for(int64_t threads, int64_t count, const Job& job) {
  std::atomic<int64_t> next = 0;
  const auto work = [&] {
    for (int64_t index = next++; index < count; index = next++) job(index);
  };
  std::vector<std::future<void>> others(std::max<int64_t>(std::min(threads, count) - 1, 0));
  for (std::future<void>& other : others) other = std::async(std::launch::async, work);
  work();
  for (std::future<void>& other : others) other.get();
}

}  // namespace trainer
