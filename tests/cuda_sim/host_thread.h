// What the CUDA runtime keeps for each thread of the host: its GPU, its last error and its capture.
#pragma once

#include <driver_types.h>

#include <optional>
#include <string>

namespace trainer::cuda_sim {

struct HostThread {
  std::optional<int> device;  // A real thread starts on GPU 0, and opens a context there at its first call.
  cudaError_t last_error = cudaSuccess;
  cudaStream_t capturing = nullptr;
  cudaError_t explained_error = cudaSuccess;  // The latest refusal, which `reason` explains.
  std::string reason;
};

HostThread& this_thread();

// Returns `error`, having made it the thread's last error and spoilt the thread's capture.
cudaError_t refuse(cudaError_t error, const std::string& reason);

// `require_device` returns cudaSuccess, or refuses the call. A thread without a GPU is also named on standard
// error, since destructors and aborts drop the status.
cudaError_t require_device();
// Checks that the thread has chosen the GPU `owner`, which `what` belongs to.
cudaError_t require_device(int owner, const char* what);
cudaError_t require_no_capture(const char* what);

}  // namespace trainer::cuda_sim
