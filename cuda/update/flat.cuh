// A flat buffer whose precision is known only at run time. The branch on it is the same for all threads, and
// spares compiling each rule for every mix of types.
#pragma once

#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/pack.cuh"

namespace trainer::cuda {

// Elements in 16 bytes of fp32.
inline constexpr int kFlatPack = kVectorBytes / sizeof(float);

struct Flat {
  Flat() = default;
  explicit Flat(const Tensor& tensor) : data(tensor.empty() ? nullptr : tensor.data), dtype(tensor.dtype) {}

  // Whether packs may be used from this element on.
  __device__ bool packs_at(int64_t at) const {
    const int64_t bytes = dtype == DType::kF32 ? 4 : 2;
    return data == nullptr || (reinterpret_cast<uintptr_t>(data) + at * bytes) % (kFlatPack * bytes) == 0;
  }

  // A buffer that is left out reads as zeros, and is not written.
  template <int N>
  __device__ Floats<N> read(int64_t at) const {
    if (data == nullptr) return {};
    if (dtype == DType::kF32) return load_pack<N>(static_cast<const float*>(data) + at);
    const auto halves = load_pack<N>(static_cast<const BFloat16*>(data) + at);
    if (dtype == DType::kBF16) return widen(halves);
    Pack<Float16, N> same_bits;
    memcpy(&same_bits, &halves, sizeof(halves));
    return widen(same_bits);
  }

  template <int N>
  __device__ void write(int64_t at, const Floats<N>& values) const {
    if (data == nullptr) return;
    if (dtype == DType::kF32) {
      store_pack(static_cast<float*>(data) + at, values);
    } else if (dtype == DType::kBF16) {
      store_pack(static_cast<BFloat16*>(data) + at, narrow<BFloat16>(values));
    } else {
      store_pack(static_cast<Float16*>(data) + at, narrow<Float16>(values));
    }
  }

  void* data = nullptr;
  DType dtype = DType::kF32;
};

// A block calls `body.operator()<N>(i)` over `count` elements: on whole packs where it can, and then on
// single elements.
template <typename Body>
__device__ void for_each_pack(int count, bool may_pack, Body body) {
  const int packed = may_pack ? count / kFlatPack * kFlatPack : 0;
  for (int i = thread_x() * kFlatPack; i < packed; i += threads_x() * kFlatPack)
    body.template operator()<kFlatPack>(i);
  for (int i = packed + thread_x(); i < count; i += threads_x()) body.template operator()<1>(i);
}

}  // namespace trainer::cuda
