// The CPU's update kernels. core/update/kernels.h says what each computes.
#pragma once

#include <memory>

#include "core/update/kernels.h"

namespace trainer::cpu {

std::unique_ptr<UpdateKernels> create_update_kernels(int threads);

// Elements that pass through a thread's stack at once.
inline constexpr int64_t kBlockElements = 512;

double sum_of_squares(const Tensor& values);
void run_tile(const UpdatePass& pass, const UpdateView& view, int64_t tile);
void sum_job(const LineSums& args, float multiplier, const LineJob& job);

}  // namespace trainer::cpu
