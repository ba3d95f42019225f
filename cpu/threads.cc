#include "cpu/threads.h"

#include <omp.h>

#include <algorithm>
#include <exception>

namespace trainer::cpu {

ThreadCountScope::ThreadCountScope(int threads) : previous_(omp_get_max_threads()) {
  omp_set_num_threads(threads);
}

ThreadCountScope::~ThreadCountScope() { omp_set_num_threads(previous_); }

void for_each_share(int threads, int64_t count, int64_t grain,
                    const std::function<void(const Share&)>& body) {
  if (count == 0) return;
  const auto shares = static_cast<int>(std::clamp<int64_t>(count / grain, 1, threads));
  std::exception_ptr failure;
  // A smaller team would make OpenMP end its spare threads, and start them again for the next call.
#pragma omp parallel for schedule(static, 1) num_threads(threads) if (shares > 1)
  for (int index = 0; index < shares; ++index) {
    try {
      const ThreadCountScope alone(1);
      body({index, count * index / shares, count * (index + 1) / shares});
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace trainer::cpu
