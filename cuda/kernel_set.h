// Gathers the hand-written kernels, cuBLASLt and cuDNN behind the interface of core/kernels.h.
#pragma once

#include <memory>

#include "core/device.h"
#include "core/kernels.h"
#include "cuda/gpu.h"

namespace trainer::cuda {

int64_t kernel_workspace_bytes(const Gpu& gpu, const KernelLimits& limits);

std::unique_ptr<Kernels> make_kernels(const Gpu& gpu, Stream& stream, const Tensor& workspace,
                                      const KernelLimits& limits);

}  // namespace trainer::cuda
