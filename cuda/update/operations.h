// The GPU's update kernels, as host functions. core/update/kernels.h says what each computes.
#pragma once

#include <memory>

#include "core/update/kernels.h"
#include "cuda/gpu.h"

namespace trainer::cuda {

// The update kernels need no workspace.
std::unique_ptr<UpdateKernels> make_update_kernels(const Queue& queue);

void sum_squares(const Queue& queue, const Tensor& tiles, const Tensor& gradients, const Tensor& partials);
void fold(const Queue& queue, const Tensor& ranges, const Tensor& partials, const Tensor& sums);
void run_pass(const Queue& queue, const UpdatePass& pass);
void keep_scalars(const Queue& queue, const UpdateRule& rule, const UpdateInputs& inputs);
void sum_lines(const Queue& queue, const LineSums& args);
void update_factors(const Queue& queue, const UpdateInputs& inputs, const Tensor& line_sums, Average average,
                    float epsilon);
void convert(const Queue& queue, const Conversion& args);
void copy_regions(const Queue& queue, const RegionCopies& args);
void fill_normal(const Queue& queue, const NormalFill& args);

}  // namespace trainer::cuda
