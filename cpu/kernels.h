// Presents the CPU's operations as `Kernels`, and sizes their workspace.
#pragma once

#include <memory>

#include "core/kernels.h"

namespace trainer::cpu {

int64_t workspace_bytes(int threads, const KernelLimits& limits);
std::unique_ptr<Kernels> create_kernels(int threads, const Tensor& workspace, const KernelLimits& limits);

}  // namespace trainer::cpu
