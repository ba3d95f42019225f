// Looks for NVIDIA GPUs without the help of CUDA.
#pragma once

namespace trainer::cuda {

// Whether CUDA_VISIBLE_DEVICES is set to name no GPU.
bool gpus_are_hidden();

// Whether this process was given a GPU that the user has not hidden.
bool gpu_is_exposed();

}  // namespace trainer::cuda
