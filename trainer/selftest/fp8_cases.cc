// Cases for the rounding to FP8, and for matmuls of its results.
#include <fmt/format.h>

#include <array>
#include <cmath>
#include <vector>

#include "core/fp8.h"
#include "trainer/selftest/cases.h"

namespace trainer::selftest {
namespace {

struct Fp8Shape {
  int64_t rows;
  int64_t inputs;
  int64_t outputs;
  Tier tier = Tier::kSmall;
};

constexpr auto kFp8Shapes = std::to_array<Fp8Shape>({
    {1, 16, 16},
    {131, 144, 32},
    {40, 272, 272},
    {1500, 1040, 528, Tier::kLarge},
});

Fp8Format format_of(Variant variant) { return variant.has("gradient") ? Fp8Format::kE5M2 : Fp8Format::kE4M3; }

// The outputs of a rounding. With "kept", the case's kernel writes its bf16 values too.
class RoundedCase {
 public:
  RoundedCase(KernelCheck& check, Variant variant, int64_t rows, int64_t cols)
      : variant_(variant),
        codes_(variant.has("no-codes") ? kAbsent
                                       : check.output("codes", DType::kU8, rows, cols, Accuracy::kExact)),
        transposed_(variant.has("no-transposed")
                        ? kAbsent
                        : check.output("transposed", DType::kU8, cols, round_up(rows, kFp8Multiple),
                                       Accuracy::kExact)),
        scale_(check.output("scale", DType::kF32, 1, 1)) {}

  Fp8Codes of_stored() const { return {format_of(variant_), codes_, transposed_, scale_}; }
  Fp8Codes of_result() const {
    return {format_of(variant_), codes_, transposed_, scale_, !variant_.has("kept")};
  }

 private:
  Variant variant_;
  const Tensor& codes_;
  const Tensor& transposed_;
  const Tensor& scale_;
};

const Tensor& result_values(KernelCheck& check, Variant variant, int64_t rows, int64_t cols) {
  return variant.has("kept") ? check.output("values", check.precision(), rows, cols)
                             : check.scratch(check.precision(), rows, cols);
}

// The values span more than either format does, so some become subnormal and some zero.
void fp8_cast(KernelCheck& check, const Fp8Shape& shape, Variant variant) {
  Matrix values = check.random(shape.rows, shape.inputs, variant.has("zeros") ? 0 : 3);
  for (int64_t i = 0; i < values.size(); ++i) values[i] = std::ldexp(values[i], -static_cast<int>(i % 37));
  if (variant.has("nan")) values[values.size() - 1] = kNan;
  const Tensor& input = check.input(values);
  const RoundedCase rounded(check, variant, shape.rows, shape.inputs);
  check.check([&](Kernels& kernels) { kernels.fp8().cast(input, rounded.of_stored()); });
}

// The fused kernels' codes must be exact. So their inputs are drawn from a few numbers, which give no result
// near enough to a tie for fp32's error to matter.
Matrix drawn_from(KernelCheck& check, int64_t rows, int64_t cols, const std::vector<double>& numbers) {
  Matrix values = random_ids(check, rows, cols, std::ssize(numbers));
  for (double& value : values.values) value = numbers[static_cast<size_t>(value)];
  return values;
}

Matrix few_arguments(KernelCheck& check, int64_t rows, int64_t cols) {
  return drawn_from(check, rows, cols, {-2, -1.5, -1, -0.5, 0.5, 1, 1.5, 2});
}

Matrix few_factors(KernelCheck& check, int64_t rows, int64_t cols) {
  return drawn_from(check, rows, cols, {-2, -0.25, 0.5, 1});
}

// Every row has the same values in another order, with a factor of its own. One gain stands far out, and the
// scale shows whether the maxima missed it.
void fp8_norm(KernelCheck& check, const Fp8Shape& shape, Variant variant) {
  const Matrix pattern = few_arguments(check, shape.inputs, 1);
  const Matrix addend =
      variant.has("branch") ? few_factors(check, shape.rows, shape.inputs) : Matrix(shape.rows, shape.inputs);
  Matrix values(shape.rows, shape.inputs);
  for (int64_t row = 0; row < shape.rows; ++row) {
    for (int64_t c = 0; c < shape.inputs; ++c)
      values(row, c) =
          std::ldexp(pattern[(row + c) % shape.inputs], static_cast<int>(row % 3)) - addend(row, c);
  }
  Matrix gains = few_factors(check, shape.inputs, 1);
  gains[shape.inputs - 1] = 64;
  const Tensor& input = check.input(values);
  const Tensor& branch = variant.has("branch") ? check.updated("sum", check.precision(), addend) : kAbsent;
  const Tensor& weight = check.input(gains);
  const Tensor& bias = variant.has("rms") ? kAbsent : check.input(few_factors(check, shape.inputs, 1));
  const Tensor& stats = check.output("stats", DType::kF32, shape.rows, 2);
  const Tensor& output = result_values(check, variant, shape.rows, shape.inputs);
  const RoundedCase rounded(check, variant, shape.rows, shape.inputs);
  check.check([&](Kernels& kernels) {
    kernels.fp8().norm_forward({.input = input,
                                .branch = branch,
                                .weight = weight,
                                .bias = bias,
                                .sum = branch,
                                .output = output,
                                .stats = stats,
                                .kind = variant.has("rms") ? NormKind::kRms : NormKind::kLayer},
                               rounded.of_result());
  });
}

Activation activation_of(Variant variant) {
  if (variant.has("swiglu")) return Activation::kSwiGlu;
  if (variant.has("geglu")) return Activation::kGeGlu;
  if (variant.has("erf")) return Activation::kGeluErf;
  return variant.has("relu2") ? Activation::kReluSquared : Activation::kGelu;
}

// The first or the last column of the last row stands far out.
Matrix activation_input(KernelCheck& check, const Fp8Shape& shape, Variant variant) {
  const int64_t cols = (is_gated(activation_of(variant)) ? 2 : 1) * shape.inputs;
  Matrix values = few_arguments(check, shape.rows, cols);
  values(shape.rows - 1, variant.has("first") ? 0 : cols - 1) = 64;
  return values;
}

void fp8_activation_forward(KernelCheck& check, const Fp8Shape& shape, Variant variant) {
  const Tensor& input = check.input(activation_input(check, shape, variant));
  const Tensor& output = result_values(check, variant, shape.rows, shape.inputs);
  const RoundedCase rounded(check, variant, shape.rows, shape.inputs);
  check.check([&](Kernels& kernels) {
    kernels.fp8().apply_activation(activation_of(variant), input, output, rounded.of_result());
  });
}

void fp8_activation_backward(KernelCheck& check, const Fp8Shape& shape, Variant variant) {
  const Tensor& input = check.input(activation_input(check, shape, variant));
  const Tensor& output_grad = check.input(few_factors(check, shape.rows, shape.inputs));
  const Tensor& input_grad = result_values(check, variant, shape.rows, input.cols);
  const Tensor& bias_grad =
      variant.has("bias")
          ? check.updated("bias_grad", DType::kF32, check.random(input.cols), Accuracy::kRoundedInside)
          : kAbsent;
  const RoundedCase rounded(check, variant, shape.rows, input.cols);
  check.check([&](Kernels& kernels) {
    kernels.fp8().differentiate_activation(activation_of(variant), input, output_grad, input_grad, bias_grad,
                                           rounded.of_result());
  });
}

// Tensor cores sum FP8 products with fewer bits than fp32 has, so the result counts as rounded inside.
void fp8_matmul(KernelCheck& check, const Fp8Shape& shape, Variant variant) {
  const Tensor& left = check.input(check.random(shape.rows, shape.inputs, 0.01));
  const Tensor& right = check.input(check.random(shape.outputs, shape.inputs, 20));
  const Tensor& left_codes = check.scratch(DType::kU8, shape.rows, shape.inputs);
  const Tensor& right_codes = check.scratch(DType::kU8, shape.outputs, shape.inputs);
  const Tensor& left_scale = check.scratch(DType::kF32, 1, 1);
  const Tensor& right_scale = check.scratch(DType::kF32, 1, 1);
  const Tensor& bias = variant.has("bias") ? check.input(check.random(shape.outputs)) : kAbsent;
  const Tensor& output = check.updated("output", variant.has("added") ? DType::kF32 : check.precision(),
                                       check.random(shape.rows, shape.outputs), Accuracy::kRoundedInside);
  const Tensor& addend = variant.has("added")      ? output
                         : variant.has("residual") ? check.input(check.random(shape.rows, shape.outputs))
                                                   : kAbsent;
  check.check([&](Kernels& kernels) {
    kernels.fp8().cast(left, {format_of(variant), left_codes, {}, left_scale});
    kernels.fp8().cast(right, {Fp8Format::kE4M3, right_codes, {}, right_scale});
    kernels.fp8().matmul({{format_of(variant), left_codes, left_scale},
                          {Fp8Format::kE4M3, right_codes, right_scale},
                          bias,
                          addend,
                          output});
  });
}

}  // namespace

void add_fp8_cases(std::vector<Case>& table, DType precision) {
  if (precision != DType::kBF16) return;
  for (const Fp8Shape& shape : kFp8Shapes) {
    const CaseGroup group{table, fmt::format("N={} in={} out={}", shape.rows, shape.inputs, shape.outputs),
                          limits_without_attention(precision, shape.rows, 2 * shape.inputs), shape.tier};
    group.add("fp8_cast", {"", "gradient no-codes", "no-transposed zeros", "nan"}, at_shape(fp8_cast, shape));
    group.add("fp8_norm", {"branch", "rms no-codes", "kept no-transposed"}, at_shape(fp8_norm, shape));
    group.add("fp8_activation_forward", {"swiglu", "geglu first kept", "gelu no-codes", "relu2 kept", "erf"},
              at_shape(fp8_activation_forward, shape));
    group.add("fp8_activation_backward",
              {"swiglu gradient", "swiglu gradient first", "geglu gradient kept bias", "gelu gradient bias",
               "relu2 gradient kept no-transposed", "erf gradient"},
              at_shape(fp8_activation_backward, shape));
    group.add("fp8_matmul", {"bias residual", "", "gradient", "gradient added"}, at_shape(fp8_matmul, shape));
  }
}

}  // namespace trainer::selftest
