// The facts about a GPU that size its launches and workspaces.
#pragma once

#include <driver_types.h>

#include <cstdint>

#include "core/tensor.h"

namespace trainer::cuda {

struct Gpu {
  int capability = 0;  // 90 for Hopper.
  int multiprocessors = 0;
  int64_t max_shared_bytes = 0;  // The shared memory limit of a block that opts in to more.
  int compiled_for = 0;          // The compute capability of the code that this GPU runs.
};

// Where kernels are launched.
struct Queue {
  Gpu gpu;
  cudaStream_t stream = nullptr;
  // The workspace is raw bytes, aligned to 256. Operations run in turn, so each may use all of it.
  Tensor workspace;

  template <typename T>
  T* scratch(int64_t count) const {
    ensure(count * int64_t{sizeof(T)} <= workspace.bytes(), "a call exceeds the limits of its kernels");
    return static_cast<T*>(workspace.data);
  }
};

// The widest load or store of one thread.
inline constexpr int kVectorBytes = 16;

inline bool is_vector_aligned(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data) % kVectorBytes == 0;
}

}  // namespace trainer::cuda
