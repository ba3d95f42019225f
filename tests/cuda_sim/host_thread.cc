#include "tests/cuda_sim/host_thread.h"

#include <fmt/format.h>

#include <cstdio>

#include "tests/cuda_sim/scheduler.h"

namespace trainer::cuda_sim {

HostThread& this_thread() {
  // Never destroyed, so that buffers with static lifetime can still be freed.
  thread_local HostThread& thread = *new HostThread;
  return thread;
}

cudaError_t refuse(cudaError_t error, const std::string& reason) {
  HostThread& thread = this_thread();
  thread.last_error = thread.explained_error = error;
  thread.reason = reason;
  if (thread.capturing != nullptr) thread.capturing->capture_is_spoilt = true;
  return error;
}

cudaError_t require_device() {
  if (this_thread().device) return cudaSuccess;
  std::fputs("simulator: a thread that chose no GPU called CUDA\n", stderr);
  return refuse(cudaErrorInvalidDevice, "this thread has chosen no GPU");
}

cudaError_t require_device(int owner, const char* what) {
  const std::optional<int> own = this_thread().device;
  if (!own || *own == owner) return require_device();
  return refuse(cudaErrorInvalidResourceHandle,
                fmt::format("{} belongs to GPU {}, and this thread is on GPU {}", what, owner, *own));
}

cudaError_t require_no_capture(const char* what) {
  if (this_thread().capturing == nullptr) return require_device();
  return refuse(cudaErrorStreamCaptureUnsupported, fmt::format("{} is not allowed during a capture", what));
}

}  // namespace trainer::cuda_sim
