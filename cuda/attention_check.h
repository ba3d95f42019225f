// The start-up check of cuDNN's attention against the hand-written kernels.
#pragma once

#include "core/device.h"
#include "cuda/gpu.h"

namespace trainer::cuda {

int64_t attention_check_workspace_bytes(const Gpu& gpu, const KernelLimits& limits);

// Runs both on a few short samples with the heads of `limits`, and throws if cuDNN refuses or disagrees.
void check_fused_attention(Stream& stream, const Queue& queue, const KernelLimits& limits);

}  // namespace trainer::cuda
