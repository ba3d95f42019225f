// How kernels touch memory: in packs of 16 bytes where shapes allow, else an element at a time.
#pragma once

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <type_traits>

#include "core/tensor.h"
#include "cuda/gpu.h"
#include "cuda/kernels/platform.cuh"

namespace trainer::cuda {

// N consecutive elements as stored. Pairs of 16-bit elements share a word, and so a register.
template <typename T, int N>
struct alignas(std::min<size_t>(N * sizeof(T), kVectorBytes)) Pack {
  static constexpr bool kPaired = sizeof(T) == 2 && N > 1;

  std::conditional_t<kPaired, uint32_t, T> words[kPaired ? N / 2 : N];

  __device__ float operator[](int i) const {
    if constexpr (kPaired) {
      return to_float(T{static_cast<uint16_t>(words[i / 2] >> (16 * (i % 2)))});
    } else {
      return to_float(words[i]);
    }
  }
};

// Rounds `element(0)` to `element(N - 1)` into a pack.
template <typename T, int N, typename Element>
__device__ Pack<T, N> make_pack(Element element) {
  Pack<T, N> pack;
  if constexpr (Pack<T, N>::kPaired) {
#pragma unroll
    for (int i = 0; i < N; i += 2) pack.words[i / 2] = round_pair<T>(element(i), element(i + 1));
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) pack.words[i] = from_float<T>(element(i));
  }
  return pack;
}

template <int N>
using Floats = Pack<float, N>;

template <typename T, int N>
__device__ Floats<N> widen(const Pack<T, N>& pack) {
  return make_pack<float, N>([&](int i) { return pack[i]; });
}

template <typename T, int N>
__device__ Pack<T, N> narrow(const Floats<N>& values) {
  return make_pack<T, N>([&](int i) { return values[i]; });
}

template <typename T, int N>
__device__ Floats<N>& operator+=(Floats<N>& sum, const Pack<T, N>& pack) {
  return sum = make_pack<float, N>([&](int i) { return sum[i] + pack[i]; });
}

template <typename Value>
__device__ Value load(const Value* address) {
  check_access(address, sizeof(Value), alignof(Value));
  return *address;
}

template <typename Value>
__device__ void store(Value* address, const Value& value) {
  check_access(address, sizeof(Value), alignof(Value));
  *address = value;
}

template <int N, typename T>
__device__ Pack<T, N> load_pack(const T* address) {
  return load(reinterpret_cast<const Pack<T, N>*>(address));
}

template <typename T, int N>
__device__ void store_pack(T* address, const Pack<T, N>& pack) {
  if constexpr (sizeof(pack) < kVectorBytes) {
    store(reinterpret_cast<Pack<T, N>*>(address), pack);
  } else {
    check_access(address, sizeof(pack), kVectorBytes);
    uint4 vectors[sizeof(pack) / kVectorBytes];
    memcpy(vectors, &pack, sizeof(pack));
#pragma unroll
    for (size_t i = 0; i < sizeof(pack) / kVectorBytes; ++i)
      store_vector(reinterpret_cast<uint4*>(address) + i, vectors[i]);
  }
}

template <int N>
__device__ void add_pack(float* address, Floats<N> values) {
  store_pack(address, values += load_pack<N>(address));
}

// Calls `body.operator()<T, N>()` with the longest pack that divides `width` and suits the alignment of every
// tensor.
template <typename T, typename Body>
void with_pack_of(int64_t width, std::initializer_list<Tensor> tensors, Body body) {
  constexpr int kFull = kVectorBytes / sizeof(T);
  if (width % kFull == 0 && std::all_of(tensors.begin(), tensors.end(), is_vector_aligned)) {
    body.template operator()<T, kFull>();
  } else {
    body.template operator()<T, 1>();
  }
}

// Calls `body.operator()<T, N>()` with the longest usable pack, where T is the type of the first tensor.
template <typename Body>
void with_pack(int64_t width, std::initializer_list<Tensor> tensors, Body body) {
  dispatch_precision(tensors.begin()->dtype, [&]<typename T>(T) { with_pack_of<T>(width, tensors, body); });
}

}  // namespace trainer::cuda
