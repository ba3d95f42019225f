// Cases for the operations over [N, C] activations: embedding, norms, bias, activations, copies and dropout.
#include <fmt/format.h>

#include <array>
#include <cmath>

#include "trainer/selftest/cases.h"

namespace trainer::selftest {
namespace {

struct RowShape {
  int64_t batch;
  int64_t length;
  int64_t width;
  Tier tier = Tier::kSmall;

  int64_t rows() const { return batch * length; }
};

constexpr auto kRowShapes = std::to_array<RowShape>({
    {1, 1, 1},
    {3, 7, 13},
    {2, 5, 20},
    {3, 47, 8},
    {1, 5, 768},
    {1, 3, 1600},
    {2, 1, 4100},
    {1, 3, 9224},  // A GPU cannot keep a row in registers.
    {2, 3, 64, Tier::kShifted},
    {4, 1025, 768, Tier::kLarge},
    {2, 1024, 3072, Tier::kLarge},
    {3, 333, 1001, Tier::kLarge},
    {65, 1024, 24, Tier::kLarge},  // More rows than a CUDA grid has in y.
});

// The epsilon is large enough that a kernel which omits it fails.
constexpr float kEpsilon = 0.01F;

int64_t vocab_size(const RowShape& shape) { return shape.tier == Tier::kLarge ? 1001 : 11; }

Matrix random_tokens(KernelCheck& check, const RowShape& shape, Variant variant) {
  Matrix tokens = random_ids(check, shape.batch, shape.length, vocab_size(shape));
  for (int64_t i = 0; i < tokens.size(); ++i) {
    if (variant.has("frequent-token") && i % 4 != 0) tokens[i] = 5;
  }
  tokens[0] = static_cast<double>(vocab_size(shape) - 1);
  return tokens;
}

// Gradients start non-zero, since they are added to.
const Tensor& gradient(KernelCheck& check, const char* name, int64_t rows, int64_t cols = 1,
                       Accuracy accuracy = Accuracy::kRoundedOnce) {
  return check.updated(name, DType::kF32, check.random(rows, cols), accuracy);
}

const Tensor& activation(KernelCheck& check, const char* name, const RowShape& shape) {
  return check.output(name, check.precision(), shape.rows(), shape.width);
}

// A random input, which is checked as a result if an output aliases it.
const Tensor& operand(KernelCheck& check, const RowShape& shape, bool overwritten = false) {
  const Matrix values = check.random(shape.rows(), shape.width);
  return overwritten ? check.updated("in place", check.precision(), values) : check.input(values);
}

// With "shard", the table holds only the ids from 4 on, and not the last three.
int64_t first_token(Variant variant) { return variant.has("shard") ? 4 : 0; }
int64_t table_rows(const RowShape& shape, Variant variant) {
  return vocab_size(shape) - (variant.has("shard") ? 7 : 0);
}

NormKind norm_kind(Variant variant) { return variant.has("rms") ? NormKind::kRms : NormKind::kLayer; }

float gain_offset(Variant variant) { return variant.has("one-plus") ? 1 : 0; }

// With "later-rows", the embedding's output is only the last two thirds of the rows.
int64_t first_embedded_row(const RowShape& shape, Variant variant) {
  return variant.has("later-rows") ? shape.rows() / 3 : 0;
}

void embedding_forward(KernelCheck& check, const RowShape& shape, Variant variant) {
  const Tensor& tokens = check.input(random_tokens(check, shape, variant), DType::kI32);
  const Tensor& token_table = check.input(check.random(table_rows(shape, variant), shape.width));
  const Tensor& position_table =
      variant.has("tokens-only") ? kAbsent : check.input(check.random(shape.length + 2, shape.width));
  const Tensor& starts = document_starts(check, variant, shape.batch, shape.length);
  const DropoutCase dropout(check, variant, shape.batch, shape.length);
  const int64_t first = first_embedded_row(shape, variant);
  const Tensor& output = check.output("output", check.precision(), shape.rows() - first, shape.width);
  check.check([&](Kernels& kernels) {
    kernels.embedding_forward(
        {tokens, token_table, position_table, dropout.get(), output, starts, first_token(variant), first});
  });
}

void embedding_backward(KernelCheck& check, const RowShape& shape, Variant variant) {
  const Matrix ids = random_tokens(check, shape, variant);
  const Tensor& tokens = check.input(ids, DType::kI32);
  const Tensor& rows_by_token = check.input(stable_order(ids), DType::kI32);
  const int64_t first = first_embedded_row(shape, variant);
  const Tensor& output_grad = check.input(check.random(shape.rows() - first, shape.width));
  const DropoutCase dropout(check, variant, shape.batch, shape.length);
  const Tensor& token_grad =
      variant.has("frozen") ? kAbsent
                            : gradient(check, "token_table_grad", table_rows(shape, variant), shape.width);
  const Tensor& position_grad = variant.has("tokens-only")
                                    ? kAbsent
                                    : gradient(check, "position_table_grad", shape.length + 2, shape.width);
  const Tensor& starts = document_starts(check, variant, shape.batch, shape.length);
  check.check([&](Kernels& kernels) {
    kernels.embedding_backward({tokens, rows_by_token, output_grad, dropout.get(), token_grad, position_grad,
                                starts, first_token(variant), first});
  });
}

void norm_forward(KernelCheck& check, const RowShape& shape, Variant variant) {
  // With a mean far above the deviation, a variance taken as E[x^2] - E[x]^2 loses its digits.
  const Tensor& input =
      check.input(check.random(shape.rows(), shape.width, 1, variant.has("offset") ? 30 : 0.5));
  const Tensor& branch = variant.has("branch") ? operand(check, shape, variant.has("in-place")) : kAbsent;
  // Doubling is exact, so every back end rounds the sum alike and the statistics can be held to fp32.
  const DropoutCase dropout(check, variant, shape.batch, shape.length, 0.5);
  const Tensor& weight = check.input(check.random(shape.width));
  const Tensor& bias = variant.has("bias") ? check.input(check.random(shape.width)) : kAbsent;
  const Tensor& sum =
      variant.has("branch") && !variant.has("in-place") ? activation(check, "sum", shape) : branch;
  const Tensor& output = activation(check, "output", shape);
  const Tensor& stats = check.output("stats", DType::kF32, shape.rows(), 2);
  check.check([&](Kernels& kernels) {
    kernels.norm_forward({input, branch, dropout.get(variant, shape.width), weight, bias, kEpsilon, sum,
                          output, stats, norm_kind(variant), gain_offset(variant)});
  });
}

void norm_backward(KernelCheck& check, const RowShape& shape, Variant variant) {
  const bool over_residual = variant.has("over-residual");
  const bool over_output = variant.has("over-output");
  const Tensor& output_grad = operand(check, shape, over_output);
  const Tensor& input = operand(check, shape);
  const Tensor& weight = check.input(check.random(shape.width));
  const Tensor& residual_grad = variant.has("residual") ? operand(check, shape, over_residual) : kAbsent;
  const Tensor& aliased = over_residual ? residual_grad : output_grad;
  const Tensor& input_grad = over_residual || over_output ? aliased : activation(check, "input_grad", shape);
  const Tensor& weight_grad = variant.has("frozen") ? kAbsent : gradient(check, "weight_grad", shape.width);
  const Tensor& bias_grad = variant.has("bias") ? gradient(check, "bias_grad", shape.width) : kAbsent;
  // These statistics are not the input's own, so a kernel that recomputes them instead of reading them fails.
  const Tensor& stats = check.input(check.random(shape.rows(), 2, 0.2, 0.7), DType::kF32);
  check.check([&](Kernels& kernels) {
    kernels.norm_backward({output_grad, input, stats, weight, residual_grad, input_grad, weight_grad,
                           bias_grad, norm_kind(variant), gain_offset(variant)});
  });
}

void bias_backward(KernelCheck& check, const RowShape& shape, Variant /*variant*/) {
  const Tensor& output_grad = operand(check, shape);
  const Tensor& bias_grad = gradient(check, "bias_grad", shape.width);
  check.check([&](Kernels& kernels) { kernels.bias_backward(output_grad, bias_grad); });
}

// In the tails, the exponential inside a sigmoid overflows.
const Tensor& activation_input(KernelCheck& check, int64_t rows, int64_t width, Variant variant) {
  return check.input(check.random(rows, width, variant.has("tails") ? 40 : 2));
}

template <Activation kKind>
void activation_forward(KernelCheck& check, const RowShape& shape, Variant variant) {
  const Tensor& input = activation_input(check, shape.rows(), shape.width, variant);
  const Tensor& output = activation(check, "output", shape);
  check.check([&](Kernels& kernels) { kernels.activation_forward(kKind, input, output); });
}

template <Activation kKind>
void activation_backward(KernelCheck& check, const RowShape& shape, Variant variant) {
  const Tensor& input = activation_input(check, shape.rows(), shape.width, variant);
  const bool in_place = variant.has("in-place");
  const Tensor& grad = operand(check, shape, in_place);
  const Tensor& input_grad =
      in_place ? grad : check.output("input_grad", check.precision(), input.rows, input.cols);
  // The sums may be of the result before or after its rounding.
  const Tensor& bias_grad =
      variant.has("bias") ? gradient(check, "bias_grad", input.cols, 1, Accuracy::kRoundedInside) : kAbsent;
  check.check(
      [&](Kernels& kernels) { kernels.activation_backward(kKind, input, grad, input_grad, bias_grad); });
}

// The middle third of each of these is used.
const Tensor& wide_input(KernelCheck& check, const RowShape& shape) {
  return check.input(check.random(shape.rows(), 3 * shape.width));
}
const Tensor& wide_output(KernelCheck& check, const char* name, const RowShape& shape) {
  return check.updated(name, check.precision(), check.random(shape.rows(), 3 * shape.width));
}

template <Activation kKind>
void gate_forward(KernelCheck& check, const RowShape& shape, Variant variant) {
  const Tensor& input = activation_input(check, shape.rows(), 2 * shape.width, variant);
  const Tensor& output = activation(check, "output", shape);
  check.check([&](Kernels& kernels) {
    kernels.gate_forward({kKind, {input, 0, shape.width}, {input, shape.width, shape.width}}, output);
  });
}

template <Activation kKind>
void gate_backward(KernelCheck& check, const RowShape& shape, Variant variant) {
  const Tensor& input = activation_input(check, shape.rows(), 2 * shape.width, variant);
  const bool in_place = variant.has("in-place");
  const Tensor& grad = operand(check, shape, in_place);
  const Tensor& input_grad =
      check.updated("input_grad", check.precision(), check.random(input.rows, input.cols));
  check.check([&](Kernels& kernels) {
    kernels.gate_backward({kKind, {input, 0, shape.width}, {input, shape.width, shape.width}}, grad,
                          {input_grad, 0, shape.width},
                          in_place ? Submatrix(grad) : Submatrix(input_grad, shape.width, shape.width));
  });
}

void scaled_copy(KernelCheck& check, const RowShape& shape, Variant variant) {
  const Tensor& input = operand(check, shape);
  const Tensor& output = wide_output(check, "output", shape);
  check.check([&](Kernels& kernels) {
    kernels.scaled_copy({variant.has("in-place") ? middle_third(output) : Submatrix(input),
                         middle_third(output), 0.7F, variant.has("accumulating")});
  });
}

void row_dots(KernelCheck& check, const RowShape& shape, Variant variant) {
  const Tensor& left = wide_input(check, shape);
  const Tensor& right =
      check.input(check.random(shape.rows(), shape.width, 1 / std::sqrt(static_cast<double>(shape.width))));
  const Tensor& weight = variant.has("weight") ? check.input(check.random(shape.width)) : kAbsent;
  const Tensor& sums = check.output("sums", DType::kF32, shape.rows(), 1);
  check.check([&](Kernels& kernels) { kernels.row_dots({middle_third(left), right, weight, sums}); });
}

// The sums are not those of the input, as they are not where other ranks add theirs.
void sharded_norm(KernelCheck& check, const RowShape& shape, Variant variant) {
  const Tensor& input = wide_input(check, shape);
  const Tensor& weight = check.input(check.random(shape.width));
  const Tensor& squares = check.input(check.random(shape.rows(), 1, 1, 5), DType::kF32);
  const Tensor& projections = check.input(check.random(shape.rows(), 1, 5), DType::kF32);
  const Tensor& output_grad = operand(check, shape);
  const Tensor& output = wide_output(check, "output", shape);
  const Tensor& input_grad = wide_output(check, "input_grad", shape);
  const Tensor& weight_grad = variant.has("frozen") ? kAbsent : gradient(check, "weight_grad", shape.width);
  check.check([&](Kernels& kernels) {
    const ShardedNorm args{middle_third(input), weight, squares, 7, kEpsilon};
    kernels.sharded_norm_forward(args, middle_third(output));
    kernels.sharded_norm_backward(args, output_grad, projections, middle_third(input_grad), weight_grad);
  });
}

void add_bias_and_residual(KernelCheck& check, const RowShape& shape, Variant variant) {
  const Tensor& input = operand(check, shape, variant.has("in-place"));
  const Tensor& bias = variant.has("bias") ? check.input(check.random(shape.width)) : kAbsent;
  const DropoutCase mask(check, variant, shape.batch, shape.length);
  const Tensor& residual =
      variant.has("residual") ? operand(check, shape, variant.has("over-residual")) : kAbsent;
  const Tensor& output = variant.has("in-place")        ? input
                         : variant.has("over-residual") ? residual
                                                        : activation(check, "output", shape);
  check.check([&](Kernels& kernels) {
    kernels.add_bias_and_residual(input, bias, mask.get(variant, shape.width), residual, output);
  });
}

}  // namespace

void add_row_cases(std::vector<Case>& table, DType precision) {
  for (const RowShape& shape : kRowShapes) {
    CaseGroup group{table, fmt::format("B={} T={} C={}", shape.batch, shape.length, shape.width),
                    limits_without_attention(precision, shape.rows(), shape.width), shape.tier};
    group.add("embedding_forward",
              {"dropout", "", "documents shard", "tokens-only", "documents unpadded dropout",
               "documents later-rows"},
              at_shape(embedding_forward, shape));
    group.add("embedding_backward",
              {"dropout frequent-token", "", "dropout documents shard", "tokens-only shard frequent-token",
               "frozen", "documents unpadded dropout", "later-rows", "documents later-rows"},
              at_shape(embedding_backward, shape));
    group.add("norm_forward",
              {"branch dropout bias", "branch in-place", "bias offset", "", "rms", "rms one-plus",
               "rms branch in-place dropout slice", "branch unpadded dropout"},
              at_shape(norm_forward, shape));
    group.add("norm_backward",
              {"residual bias", "over-residual", "residual bias over-output", "", "rms over-residual",
               "frozen bias", "rms one-plus"},
              at_shape(norm_backward, shape));
    group.add("bias_backward", {""}, at_shape(bias_backward, shape));
    group.add("gelu_forward", {"", "tails"}, at_shape(activation_forward<Activation::kGelu>, shape));
    group.add("gelu_backward", {"bias in-place", "tails"},
              at_shape(activation_backward<Activation::kGelu>, shape));
    group.add("relu2_forward", {""}, at_shape(activation_forward<Activation::kReluSquared>, shape));
    group.add("relu2_backward", {"bias in-place"},
              at_shape(activation_backward<Activation::kReluSquared>, shape));
    group.add("add_bias_and_residual",
              {"bias dropout residual", "dropout slice in-place", "bias residual in-place", "",
               "unpadded dropout columns residual over-residual"},
              at_shape(add_bias_and_residual, shape));
    group.add("gelu_erf_forward", {"", "tails"}, at_shape(activation_forward<Activation::kGeluErf>, shape));
    group.add("gelu_erf_backward", {"bias in-place", "tails"},
              at_shape(activation_backward<Activation::kGeluErf>, shape));
    group.add("swiglu_forward", {"", "tails"}, at_shape(gate_forward<Activation::kSwiGlu>, shape));
    group.add("swiglu_backward", {"", "tails in-place"}, at_shape(gate_backward<Activation::kSwiGlu>, shape));
    group.add("geglu_forward", {""}, at_shape(gate_forward<Activation::kGeGlu>, shape));
    group.add("geglu_backward", {""}, at_shape(gate_backward<Activation::kGeGlu>, shape));
    group.add("sigmoid_gate_forward", {""}, at_shape(gate_forward<Activation::kSigmoidGlu>, shape));
    group.add("sigmoid_gate_backward", {"in-place"}, at_shape(gate_backward<Activation::kSigmoidGlu>, shape));
    group.add("scaled_copy", {"accumulating", "", "in-place"}, at_shape(scaled_copy, shape));
    group.add("row_dots", {"weight", ""}, at_shape(row_dots, shape));
    group.add("sharded_norm", {"", "frozen"}, at_shape(sharded_norm, shape));
  }
}

}  // namespace trainer::selftest
