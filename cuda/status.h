// Turns the CUDA runtime's statuses into errors, and owns the libraries' handles.
#pragma once

#include <driver_types.h>

#include <memory>
#include <string_view>
#include <type_traits>

namespace trainer::cuda {

// `action` completes the sentence "CUDA failed to ...".
void check(cudaError_t status, std::string_view action);

// A destructor has nobody to tell of a failure, and a spoilt context fails the next checked call too.
template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const { static_cast<void>(kDestroy(handle)); }
};

template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

}  // namespace trainer::cuda
