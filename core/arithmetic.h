// Integer helpers, and the marker for functions that both the host and a GPU run.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define TRAINER_HOST_DEVICE __host__ __device__
#else
#define TRAINER_HOST_DEVICE
#endif

namespace trainer {

inline constexpr int64_t kMebibyte = int64_t{1} << 20;

TRAINER_HOST_DEVICE constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

TRAINER_HOST_DEVICE constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace trainer
