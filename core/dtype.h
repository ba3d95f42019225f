// Element types, and conversions between the floating-point ones that round to nearest even.
#pragma once

#include <bit>
#include <cstdint>
#include <string_view>
#include <type_traits>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#include "core/arithmetic.h"
#include "core/error.h"

namespace trainer {

enum class DType : uint8_t { kF32, kBF16, kF16, kF64, kI32, kI64, kU8 };

struct BFloat16 {
  uint16_t bits;
};

struct Float16 {
  uint16_t bits;
};

constexpr int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::kU8:
      return 1;
    case DType::kBF16:
    case DType::kF16:
      return 2;
    case DType::kF32:
    case DType::kI32:
      return 4;
    case DType::kF64:
    case DType::kI64:
      return 8;
  }
  return 0;
}

// "fp32", "bf16", "fp16", "fp64", "int32", "int64" or "uint8".
std::string_view name_of(DType dtype);

template <typename T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) {
    return DType::kF32;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return DType::kBF16;
  } else if constexpr (std::is_same_v<T, Float16>) {
    return DType::kF16;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::kF64;
  } else if constexpr (std::is_same_v<T, int32_t>) {
    return DType::kI32;
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return DType::kI64;
  } else {
    return DType::kU8;  // Records are stored as bytes.
  }
}

// Calls `body` with a value of the C++ type of a training precision: float, BFloat16 or Float16.
template <typename Body>
decltype(auto) dispatch_precision(DType dtype, Body&& body) {
  if (dtype == DType::kBF16) return body(BFloat16{});
  if (dtype == DType::kF16) return body(Float16{});
  ensure(dtype == DType::kF32, "expected fp32, bf16 or fp16");
  return body(float{});
}

TRAINER_HOST_DEVICE inline float to_float(float value) { return value; }

TRAINER_HOST_DEVICE inline float to_float(BFloat16 value) {
#ifdef __CUDA_ARCH__
  return __uint_as_float(uint32_t{value.bits} << 16);
#else
  return std::bit_cast<float>(uint32_t{value.bits} << 16);
#endif
}

TRAINER_HOST_DEVICE inline float to_float(Float16 value) {
#if defined(__CUDA_ARCH__)
  return __half2float(__ushort_as_half(value.bits));
#elif defined(__CUDACC__)
  return __half2float(__half(__half_raw{value.bits}));
#else
  return static_cast<float>(std::bit_cast<_Float16>(value.bits));
#endif
}

template <typename T>
TRAINER_HOST_DEVICE T from_float(float value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
#ifdef __CUDACC__
  } else if constexpr (std::is_same_v<T, Float16>) {
    return {__half_raw(__float2half_rn(value)).x};
  } else {
    return {__nv_bfloat16_raw(__float2bfloat16_rn(value)).x};
#else
  } else if constexpr (std::is_same_v<T, Float16>) {
    return {std::bit_cast<uint16_t>(static_cast<_Float16>(value))};
  } else {
    const auto bits = std::bit_cast<uint32_t>(value);
    const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;  // Rounding could carry a NaN into zero.
    return {static_cast<uint16_t>(is_nan ? 0x7fffU : (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16)};
#endif
  }
}

// Converts `count` elements of host memory between two training precisions. Neither side need be aligned,
// and the source elements lie `stride` elements apart.
void convert(const void* source, DType from, void* destination, DType to, int64_t count, int64_t stride = 1);

}  // namespace trainer
