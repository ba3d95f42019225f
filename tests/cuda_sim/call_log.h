// Lets a test count what the host asks of the GPU. CUDA_SIM_LOG names a file that gets a line for each call.
#pragma once

namespace trainer::cuda_sim {

// One of kernel, product, attention, copy, zero, graph, wait and allocation.
void log_call(const char* kind);

}  // namespace trainer::cuda_sim
