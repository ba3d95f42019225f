// Divides work among OpenMP threads in a fixed way, so that the same call always gives the same bits.
#pragma once

#include <cstdint>
#include <functional>

#include "core/immovable.h"

namespace trainer::cpu {

// While it lives, libraries that this thread calls use `threads` threads. Other threads are not affected.
class ThreadCountScope : public Immovable {
 public:
  explicit ThreadCountScope(int threads);
  ~ThreadCountScope() override;

 private:
  int previous_;
};

// One thread's items, [begin, end).
struct Share {
  int index = 0;  // Below the thread count, and different for each share of a call.
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// Runs `body` on nearly equal shares of `count` items: one a thread, or fewer if they would have under
// `grain` items. Libraries that `body` calls use one thread. If it throws, one of the errors is thrown here.
void for_each_share(int threads, int64_t count, int64_t grain, const std::function<void(const Share&)>& body);

}  // namespace trainer::cpu
