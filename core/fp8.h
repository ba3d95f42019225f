// Matmuls whose factors are rounded to 8 bits, under the conventions of core/kernels.h.
#pragma once

#include <cstdint>
#include <cstring>

#include "core/arena.h"
#include "core/kernels.h"

namespace trainer {

// E4M3 reaches 448, and has no infinity. E5M2 reaches 57,344, with one bit of precision less.
enum class Fp8Format : uint8_t { kE4M3, kE5M2 };

// The tensor cores need the rows of an FP8 matrix, and of a matmul's result, in multiples of so many
// elements.
inline constexpr int64_t kFp8Multiple = 16;

// The rounding to one format, and its scales. It works on the bits of floats, which sort as their magnitudes
// do and put a NaN above all else.
class Fp8Codec {
 public:
  TRAINER_HOST_DEVICE explicit Fp8Codec(Fp8Format format)
      : mantissa_bits_(format == Fp8Format::kE4M3 ? 3 : 2),
        bias_(format == Fp8Format::kE4M3 ? 7 : 15),
        top_exponent_(format == Fp8Format::kE4M3 ? 8 : 15) {}

  TRAINER_HOST_DEVICE static uint32_t magnitude_of(float value) { return bits_of(value) & ~kSign; }

  // Returns the least power of two that brings this magnitude into range when it divides it. A magnitude that
  // is not finite gives a NaN, which then reaches the matmul's whole result.
  TRAINER_HOST_DEVICE float scale_for(uint32_t largest) const {
    constexpr uint32_t kTopMantissa =
        0x600000;                        // The largest number of either format is 1.75 times a power of two.
    constexpr int kLeastExponent = -60;  // The product of two scales must not underflow.
    if (largest >= kInfinity) return from_bits(~kSign);
    const int exponent = static_cast<int>(largest >> kMantissaBits) - kBias - top_exponent_ +
                         ((largest & kMantissa) > kTopMantissa ? 1 : 0);
    return power_of_two(exponent > kLeastExponent ? exponent : kLeastExponent);
  }

  // Rounds a value that is within range to the nearest, and a tie to the even one.
  TRAINER_HOST_DEVICE uint8_t encode(float value) const {
    constexpr uint32_t kNotANumber = 0x7f;
    const uint32_t magnitude = magnitude_of(value);
    const int dropped = kMantissaBits - mantissa_bits_;
    // In a sum with this number, the last bit is worth the smallest subnormal.
    const float shifter = power_of_two(1 - bias_ + dropped);
    const uint32_t subnormal = bits_of(from_bits(magnitude) + shifter) - bits_of(shifter);
    const uint32_t rounded = magnitude + (1U << (dropped - 1)) - 1 + (magnitude >> dropped & 1);
    const uint32_t normal = (rounded >> dropped) - (static_cast<uint32_t>(kBias - bias_) << mantissa_bits_);
    const uint32_t code = magnitude < bits_of(power_of_two(1 - bias_)) ? subnormal : normal;
    return static_cast<uint8_t>(magnitude >= kInfinity ? kNotANumber : code | (bits_of(value) & kSign) >> 24);
  }

  // The code of a NaN gives some number, since its tensor's scale is a NaN too.
  TRAINER_HOST_DEVICE float decode(uint8_t code) const {
    const uint32_t bits = (code & 0x80U) << 24 | (code & 0x7fU) << (kMantissaBits - mantissa_bits_);
    return from_bits(bits) * power_of_two(kBias - bias_);
  }

 private:
  static constexpr int kMantissaBits = 23;
  static constexpr int kBias = 127;
  static constexpr uint32_t kSign = 0x80000000U;
  static constexpr uint32_t kInfinity = 0x7f800000U;
  static constexpr uint32_t kMantissa = 0x7fffffU;

  TRAINER_HOST_DEVICE static uint32_t bits_of(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof(bits));
    return bits;
  }
  TRAINER_HOST_DEVICE static float from_bits(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof(value));
    return value;
  }
  TRAINER_HOST_DEVICE static float power_of_two(int exponent) {
    return from_bits(static_cast<uint32_t>(exponent + kBias) << kMantissaBits);
  }

  int mantissa_bits_;
  int bias_;
  int top_exponent_;
};

// A matrix whose elements are `scale` times their codes' values.
struct Fp8Matrix {
  Fp8Format format = Fp8Format::kE4M3;
  Tensor codes;  // uint8
  Tensor scale;  // fp32 [1]
};

// Where the rounding of a bf16 matrix [R, C] goes, in either or both orders. C is a multiple of kFp8Multiple,
// and the matrix and its codes are aligned to 16 bytes.
struct Fp8Codes {
  // Takes room for both orders.
  static Fp8Codes take(Arena& arena, Fp8Format format, int64_t rows, int64_t cols) {
    return {format, arena.take(DType::kU8, rows, cols),
            arena.take(DType::kU8, cols, round_up(rows, kFp8Multiple)), arena.take(DType::kF32, 1)};
  }

  bool empty() const { return scale.empty(); }
  Fp8Matrix matrix() const { return {format, codes, scale}; }
  Fp8Matrix transposed_matrix() const { return {format, transposed, scale}; }

  Fp8Format format = Fp8Format::kE4M3;
  Tensor codes;       // uint8 [R, C], optional
  Tensor transposed;  // uint8 [C, R rounded up to kFp8Multiple], optional; its padding is zeros
  Tensor scale;       // fp32 [1]: it follows from the matrix's largest magnitude
  // Whether nothing reads the bf16 matrix, so that the kernel that makes it may leave any bytes there.
  bool replaces_values = false;
};

// output = left * right^T + bias + addend. At most one factor is E5M2, and all tensors are aligned to 16
// bytes.
struct Fp8Matmul {
  Fp8Matrix left;   // [M, K]
  Fp8Matrix right;  // [N, K]; N and K are multiples of kFp8Multiple
  Tensor bias;      // bf16 [N], optional; it needs an output in bf16
  Tensor addend;    // [M, N], optional; it may be the output
  Tensor output;    // bf16 or fp32 [M, N]
};

class Fp8Kernels : public Immovable {
 public:
  explicit Fp8Kernels(Kernels& plain) : plain_(plain) {}

  virtual void cast(const Tensor& input, const Fp8Codes& rounded) = 0;
  virtual void matmul(const Fp8Matmul& args) = 0;

  // Each of these is its namesake in core/kernels.h, and then a cast of the result. A GPU fuses the two.
  virtual void norm_forward(const NormForward& args, const Fp8Codes& rounded) {
    plain_.norm_forward(args);
    cast(args.output, rounded);
  }
  virtual void apply_activation(Activation kind, const Tensor& input, const Tensor& output,
                                const Fp8Codes& rounded) {
    trainer::apply_activation(plain_, kind, input, output);
    cast(output, rounded);
  }
  // With gates, a bias gradient needs the values.
  virtual void differentiate_activation(Activation kind, const Tensor& input, const Tensor& output_grad,
                                        const Tensor& input_grad, const Tensor& bias_grad,
                                        const Fp8Codes& rounded) {
    trainer::differentiate_activation(plain_, kind, input, output_grad, input_grad, bias_grad);
    cast(input_grad, rounded);
  }

 private:
  Kernels& plain_;
};

}  // namespace trainer
