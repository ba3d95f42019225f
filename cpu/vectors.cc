#include "cpu/vectors.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vectors.cc"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace trainer::cpu::HWY_NAMESPACE {
namespace {

int64_t target() { return HWY_TARGET; }

template <typename Half>
void widen_from(const Half* input, float* output, int64_t count) {
  for_each_vector(count,
                  [&](auto at) HWY_ATTR { at.store(hn::PromoteTo(FloatTag(), at.load(input)), output); });
}

template <typename Half>
void narrow_to(const float* input, Half* output, int64_t count) {
  const hn::Rebind<Half, FloatTag> tag;
  for_each_vector(count, [&](auto at) HWY_ATTR { at.store(hn::DemoteTo(tag, at.load(input)), output); });
}

// Without fp16 instructions, Highway's conversions lose infinities and NaNs.
constexpr bool kConvertsFloat16 = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3;

// Calls `body` with each contiguous run's address, its offset among the dense values, and its length.
template <typename Body>
HWY_INLINE void for_each_run(const Submatrix& matrix, const Body& body) {
  const bool is_dense = matrix.cols == matrix.whole.cols;
  const int64_t length = is_dense ? matrix.size() : matrix.cols;
  const int64_t stride = matrix.whole.cols * size_of(matrix.whole.dtype);
  auto* run = static_cast<std::byte*>(matrix.data());
  for (int64_t offset = 0; offset < matrix.size(); offset += length, run += stride) body(run, offset, length);
}

void widen_array(const Submatrix& input, float* output) {
  const DType dtype = input.whole.dtype;
  for_each_run(input, [&](const void* run, int64_t offset, int64_t count) HWY_ATTR {
    if (dtype == DType::kF32) {
      std::memmove(output + offset, run, count * sizeof(float));
    } else if (dtype == DType::kBF16) {
      widen_from(static_cast<const hwy::bfloat16_t*>(run), output + offset, count);
    } else if (dtype == DType::kF16 && kConvertsFloat16) {
      widen_from(static_cast<const hwy::float16_t*>(run), output + offset, count);
    } else {
      convert(run, dtype, output + offset, DType::kF32, count);
    }
  });
}

void narrow_array(const float* input, const Submatrix& output) {
  const DType dtype = output.whole.dtype;
  for_each_run(output, [&](void* run, int64_t offset, int64_t count) HWY_ATTR {
    if (dtype == DType::kF32) {
      std::memmove(run, input + offset, count * sizeof(float));
    } else if (dtype == DType::kBF16) {
      narrow_to(input + offset, static_cast<hwy::bfloat16_t*>(run), count);
    } else if (dtype == DType::kF16 && kConvertsFloat16) {
      narrow_to(input + offset, static_cast<hwy::float16_t*>(run), count);
    } else {
      convert(input + offset, DType::kF32, run, dtype, count);
    }
  });
}

void add_arrays(const float* left, const float* right, float* output, int64_t count) {
  for_each_vector(count, [&](auto at) HWY_ATTR { at.store(at.load(left) + at.load(right), output); });
}

void scale_array(float* values, float factor, int64_t count) {
  for_each_vector(count, [&](auto at) HWY_ATTR { at.store(at.load(values) * broadcast(factor), values); });
}

void multiply_add_arrays(const float* left, const float* right, float* sums, int64_t count) {
  for_each_vector(count, [&](auto at) HWY_ATTR {
    at.store(hn::MulAdd(at.load(left), at.load(right), at.load(sums)), sums);
  });
}

void add_scaled_array(const float* input, float factor, const float* addend, float* output, int64_t count) {
  for_each_vector(count, [&](auto at) HWY_ATTR {
    at.store(
        hn::MulAdd(at.load(input), broadcast(factor), addend == nullptr ? broadcast(0) : at.load(addend)),
        output);
  });
}

float dot_arrays(const float* left, const float* right, int64_t count) {
  Floats sum = broadcast(0);
  for_each_vector(count, [&](auto at) HWY_ATTR { sum = hn::MulAdd(at.load(left), at.load(right), sum); });
  return sum_of_lanes(sum);
}

}  // namespace
}  // namespace trainer::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainer::cpu {

HWY_EXPORT(target);
HWY_EXPORT(widen_array);
HWY_EXPORT(narrow_array);
HWY_EXPORT(add_arrays);
HWY_EXPORT(scale_array);
HWY_EXPORT(multiply_add_arrays);
HWY_EXPORT(add_scaled_array);
HWY_EXPORT(dot_arrays);

std::string instruction_set() {
  return uses_avx512() ? "AVX-512" : hwy::TargetName(HWY_DYNAMIC_DISPATCH(target)());
}

bool uses_avx512() { return HWY_DYNAMIC_DISPATCH(target)() == HWY_AVX3; }

void widen(const Submatrix& input, float* output) { HWY_DYNAMIC_DISPATCH(widen_array)(input, output); }

void narrow(const float* input, const Submatrix& output) {
  HWY_DYNAMIC_DISPATCH(narrow_array)(input, output);
}

void add(const float* left, const float* right, float* output, int64_t count) {
  if (left != nullptr && right != nullptr) {
    HWY_DYNAMIC_DISPATCH(add_arrays)(left, right, output, count);
    return;
  }
  const float* given = left != nullptr ? left : right;
  if (given == nullptr) {
    std::fill_n(output, count, 0.0F);
  } else if (given != output) {
    std::copy_n(given, count, output);
  }
}

void scale(float* values, float factor, int64_t count) {
  HWY_DYNAMIC_DISPATCH(scale_array)(values, factor, count);
}

void multiply_add(const float* left, const float* right, float* sums, int64_t count) {
  HWY_DYNAMIC_DISPATCH(multiply_add_arrays)(left, right, sums, count);
}

void add_scaled(const float* input, float factor, const float* addend, float* output, int64_t count) {
  HWY_DYNAMIC_DISPATCH(add_scaled_array)(input, factor, addend, output, count);
}

float dot(const float* left, const float* right, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(dot_arrays)(left, right, count);
}

}  // namespace trainer::cpu
#endif
