// Turns the CUDA runtime's statuses into errors, and owns the libraries' handles.
#pragma once

#include <driver_types.h>

#include <memory>
#include <string_view>
#include <type_traits>

namespace trainer::cuda {

// `action` completes the sentence "CUDA failed to ...".
void check(cudaError_t status, std::string_view action);

// The status is dropped: a destructor cannot report it, and a corrupted context fails the next checked call.
template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const { static_cast<void>(kDestroy(handle)); }
};

template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

}  // namespace trainer::cuda
