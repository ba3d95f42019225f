// Cases for the operations built on matmuls: linear layers and attention.
#include <fmt/format.h>

#include <array>
#include <cmath>
#include <numeric>

#include "core/nf4.h"
#include "trainer/selftest/cases.h"

namespace trainer::selftest {
namespace {

struct LinearShape {
  int64_t rows;
  int64_t in;
  int64_t out;
  Tier tier = Tier::kSmall;
};

constexpr auto kLinearShapes = std::to_array<LinearShape>({
    {1, 1, 1},
    {7, 13, 5},
    {33, 20, 36},
    {70, 64, 136},
    {3, 1600, 9},
    {2, 9, 4100},
    // Some of cuBLASLt's kernels go wrong when they split a sum of these lengths.
    {129, 8, 16},
    {8, 769, 16},
    {4097, 256, 256, Tier::kLarge},
    {8, 16, 24, Tier::kShifted},
    {4100, 768, 768, Tier::kLarge},
    {1024, 768, 3072, Tier::kLarge},
    {1024, 3072, 768, Tier::kLarge},
    {128, 64, 50304, Tier::kLarge},
    {333, 1001, 515, Tier::kLarge},
    {521, 331, 389, Tier::kLarge},
    // These are the shapes of adapters.
    {512, 4096, 1, Tier::kLarge},
    {512, 3, 4096, Tier::kLarge},
    {16, 512, 4096, Tier::kLarge},
});

struct AttentionRow {
  AttentionShape shape;  // B, T, heads, key/value heads, head size
  Tier tier = Tier::kSmall;
};

constexpr auto kAttentionShapes = std::to_array<AttentionRow>({
    {{1, 1, 1, 1, 8}},
    {{2, 7, 3, 3, 5}},
    {{4, 3, 1, 1, 8}},
    {{1, 131, 1, 1, 8}},
    {{2, 19, 4, 2, 20}},
    {{2, 12, 4, 2, 16}},
    {{1, 70, 2, 1, 64}},
    {{1, 35, 1, 1, 128}},
    {{2, 66, 1, 1, 72}},
    {{1, 18, 1, 1, 256}},
    {{1, 67, 2, 1, 136}},
    {{2, 8, 2, 2, 32}, Tier::kShifted},
    {{2, 1024, 4, 4, 64}, Tier::kLarge},
    {{12, 64, 4, 4, 32}, Tier::kLarge},
    {{5, 130, 7, 7, 40}, Tier::kLarge},
    {{3, 333, 6, 2, 128}, Tier::kLarge},
    {{1, 200, 2, 2, 256}, Tier::kLarge},
});

constexpr auto kPackedShapes =
    std::to_array<AttentionRow>({{{1, 600, 2, 1, 8}}, {{3, 2048, 4, 2, 64}, Tier::kLarge}});

std::string describe(const AttentionShape& shape) {
  return fmt::format("B={} T={} H={}/{} D={}", shape.batch, shape.length, shape.heads, shape.kv_heads,
                     shape.head_size);
}

// The weights are scaled to keep the outputs near 1, like the bias and residual that are added to them.
const Tensor& linear_weight(KernelCheck& check, const LinearShape& shape) {
  return check.input(check.random(shape.out, shape.in, 1 / std::sqrt(static_cast<double>(shape.in))));
}

void linear_forward(KernelCheck& check, const LinearShape& shape, Variant variant) {
  const Tensor& input = check.input(check.random(shape.rows, shape.in));
  const Tensor& weight = linear_weight(check, shape);
  const Tensor& bias = variant.has("bias") ? check.input(check.random(shape.out)) : kAbsent;
  const Tensor& residual =
      variant.has("residual") ? check.input(check.random(shape.rows, shape.out)) : kAbsent;
  const Tensor& output = check.output("output", check.precision(), shape.rows, shape.out);
  check.check([&](Kernels& kernels) { kernels.linear_forward({input, weight, bias, residual, output}); });
}

void linear_backward(KernelCheck& check, const LinearShape& shape, Variant variant) {
  const Tensor& output_grad = check.input(check.random(shape.rows, shape.out));
  const Tensor& input = check.input(check.random(shape.rows, shape.in));
  const Tensor& weight = linear_weight(check, shape);
  const Tensor& input_grad = variant.has("weight-only")
                                 ? kAbsent
                                 : check.output("input_grad", check.precision(), shape.rows, shape.in);
  const Tensor& weight_grad = variant.has("input-only") ? kAbsent
                                                        : check.updated("weight_grad", DType::kF32,
                                                                        check.random(shape.out, shape.in));
  const Tensor& bias_grad =
      variant.has("bias") ? check.updated("bias_grad", DType::kF32, check.random(shape.out)) : kAbsent;
  check.check([&](Kernels& kernels) {
    kernels.linear_backward({output_grad, input, weight, input_grad, weight_grad, bias_grad});
  });
}

// GELU may take the matmul's result before or after its rounding.
void linear_with_gelu(KernelCheck& check, const LinearShape& shape, Variant variant) {
  const Tensor& input = check.input(check.random(shape.rows, shape.in));
  const Tensor& weight = linear_weight(check, shape);
  const Tensor& bias = variant.has("bias") ? check.input(check.random(shape.out)) : kAbsent;
  const Tensor& output = check.output("output", check.precision(), shape.rows, shape.out);
  const Tensor& gelu =
      check.output("gelu", check.precision(), shape.rows, shape.out, Accuracy::kRoundedInside);
  const Tensor& output_grad = check.input(check.random(shape.rows, shape.out));
  const Tensor& input_grad =
      check.output("input_grad", check.precision(), shape.rows, shape.in, Accuracy::kRoundedInside);
  check.check([&](Kernels& kernels) {
    kernels.linear_forward({input, weight, bias, {}, output, gelu});
    kernels.linear_backward(
        {.output_grad = output_grad, .weight = weight, .input_grad = input_grad, .gelu_input = input});
  });
}

void matmul(KernelCheck& check, const LinearShape& shape, Variant variant) {
  const auto factor = [&](int64_t height, int64_t width, bool turned, double deviation) -> const Tensor& {
    return check.input(check.random(turned ? width : height, turned ? height : width, deviation));
  };
  const bool left_turned = variant.has("left");
  const bool right_turned = variant.has("right");
  const Tensor& left = factor(shape.rows, shape.in, left_turned, 1);
  const Tensor& right =
      factor(shape.in, shape.out, right_turned, 1 / std::sqrt(static_cast<double>(shape.in)));
  const Tensor& addend = variant.has("addend") ? check.input(check.random(shape.rows, shape.out)) : kAbsent;
  const Tensor& output = check.output("output", check.precision(), shape.rows, shape.out);
  const float addend_scale = variant.has("zero") ? 0 : -1.3F;
  check.check([&](Kernels& kernels) {
    kernels.matmul({0.7F, left, left_turned, right, right_turned, addend_scale, addend, output});
  });
}

// Each operand is the middle third of a wider matrix, as where several adapters share one.
void matmul_of_columns(KernelCheck& check, const LinearShape& shape, Variant variant) {
  const bool is_gradient = variant.has("gradient");
  const double deviation = 1 / std::sqrt(static_cast<double>(shape.in));
  const Tensor& left = check.input(is_gradient ? check.random(shape.in, 3 * shape.rows)
                                               : check.random(shape.rows, 3 * shape.in));
  const Tensor& right = check.input(is_gradient ? check.random(shape.in, 3 * shape.out, deviation)
                                                : check.random(shape.out, 3 * shape.in, deviation));
  const Tensor& output = check.updated("output", is_gradient ? DType::kF32 : check.precision(),
                                       check.random(shape.rows, 3 * shape.out));
  check.check([&](Kernels& kernels) {
    kernels.matmul({.scale = 0.7F,
                    .left = middle_third(left),
                    .left_transposed = is_gradient,
                    .right = middle_third(right),
                    .right_transposed = !is_gradient,
                    .output = middle_third(output),
                    .accumulates = variant.has("accumulating")});
  });
}

void dequantize(KernelCheck& check, const LinearShape& shape, Variant /*variant*/) {
  const int64_t count = shape.out * shape.in;
  const int64_t group = std::gcd(shape.in, kNf4Block);
  const Matrix ids = random_ids(check, ceil_div(count, 2), 1, 256);
  std::vector<uint8_t> bytes(ids.values.begin(), ids.values.end());
  const Tensor& codes = check.input_records(host_tensor(bytes.data(), std::ssize(bytes)));
  const Tensor& scales = check.input(check.random(count / group), DType::kF32);
  const Tensor& output = check.output("output", check.precision(), shape.out, shape.in);
  check.check([&](Kernels& kernels) { kernels.dequantize({codes, scales, group, output}); });
}

// The samples' valid lengths cycle through 75%, 30%, all and none of the full length.
Matrix valid_lengths(const AttentionShape& shape) {
  const std::array choices = {shape.length * 3 / 4, shape.length * 3 / 10, shape.length, int64_t{0}};
  Matrix lengths(shape.batch, 1);
  for (int64_t sample = 0; sample < shape.batch; ++sample)
    lengths[sample] = static_cast<double>(choices.at(sample % choices.size()));
  return lengths;
}

// Some of these documents are just long enough for cuDNN, and some are just too short or too long.
Matrix starts_of_long_documents(const AttentionShape& shape) {
  const auto lengths = std::to_array<int64_t>({3, 256, 40, shape.length / 2, 255, shape.length / 2 + 1, 700});
  Matrix starts(shape.batch * shape.length, 1);
  for (int64_t row = 0, document = 0; row < starts.size(); ++document) {
    const int64_t start = row % shape.length;
    const int64_t end = row + std::min(lengths.at(document % lengths.size()), shape.length - start);
    for (; row < end; ++row) starts[row] = static_cast<double>(start);
  }
  return starts;
}

// Backward reads what forward wrote, so one case runs both. Tensor cores round the probabilities to 16 bits.
void attention(KernelCheck& check, const AttentionShape& shape, Variant variant) {
  const int64_t rows = shape.batch * shape.length;
  const int64_t width = shape.heads * shape.head_size;
  // Peaked scores overflow an exponential that is taken without the running maximum.
  const bool peaked = variant.has("peaked");
  const Tensor& qkv = check.input(check.random(rows, shape.qkv_width(), peaked ? 5 : 1));
  const DropoutCase dropout(check, variant, shape.batch, shape.length);
  const Tensor& output = check.output("output", check.precision(), rows, width, Accuracy::kRoundedInside);
  const Tensor& normalisers =
      check.output("log_sum_exp", DType::kF32, shape.batch * shape.heads, shape.length);
  // Under a peaked softmax the gradient is a small difference of large terms, so no error bound is useful.
  const Tensor& output_grad = peaked ? kAbsent : check.input(check.random(rows, width));
  const Tensor& qkv_grad =
      peaked ? kAbsent
             : check.output("qkv_grad", check.precision(), rows, shape.qkv_width(), Accuracy::kRoundedInside);
  const Tensor& starts = variant.has("long-documents")
                             ? check.input(starts_of_long_documents(shape), DType::kI32)
                             : document_starts(check, variant, shape.batch, shape.length);
  const Tensor& lengths = variant.has("lengths") ? check.input(valid_lengths(shape), DType::kI32) : kAbsent;
  const int64_t first_head = variant.has("later-heads") ? 3 : 0;
  check.check([&](Kernels& kernels) {
    const Attention args{shape,   qkv,         dropout.get(),
                         output,  normalisers, starts,
                         lengths, first_head,  attention_scores(variant, shape.length)};
    kernels.attention_forward(args);
    if (!peaked) kernels.attention_backward(args, output_grad, qkv_grad);
  });
}

}  // namespace

void add_linear_cases(std::vector<Case>& table, DType precision) {
  for (const LinearShape& shape : kLinearShapes) {
    // Only a bias gradient is bound by `max_width`.
    CaseGroup group{table, fmt::format("N={} in={} out={}", shape.rows, shape.in, shape.out),
                    limits_without_attention(precision, shape.rows, shape.in), shape.tier};
    group.add("linear_forward", {"bias residual", "bias", "residual", ""}, at_shape(linear_forward, shape));
    group.add("linear_backward", {"", "input-only", "weight-only"}, at_shape(linear_backward, shape));
    group.add("linear_with_gelu", {"bias", ""}, at_shape(linear_with_gelu, shape));
    group.add("matrix_product", {"left", "right addend", "addend", "right addend zero"},
              at_shape(matmul, shape));
    for (const char* variant : {"columns", "columns accumulating", "columns gradient accumulating"})
      group.add("matrix_product", {variant}, at_shape(matmul_of_columns, shape));
    group.add("dequantize", {""}, at_shape(dequantize, shape));
    group.limits.max_width = shape.out;
    group.add("linear_backward", {"bias"}, at_shape(linear_backward, shape));
    group.limits.bias_grad_epilogue = true;
    group.add("linear_backward", {"bias epilogue"}, at_shape(linear_backward, shape));
  }
}

void add_attention_cases(std::vector<Case>& table, DType precision) {
  for (const auto& [shape, tier] : kAttentionShapes) {
    CaseGroup group{table,
                    describe(shape),
                    {precision, shape.batch * shape.length, shape.qkv_width(), shape},
                    tier,
                    true};
    const auto body = at_shape(attention, shape);
    group.add("attention", {"", "peaked"}, body);
    if (tier == Tier::kLarge) {
      group.limits.deterministic = false;
      group.add("attention", {"nondeterministic"}, body);
      group.limits.deterministic = true;
    }
    for (const char* variant : {"window scale", "window cap"}) {
      group.limits.scores = attention_scores({variant}, shape.length);
      group.add("attention", {variant}, body);
    }
    group.limits.attention_dropout = true;
    group.add("attention", {"window cap documents dropout"}, body);
    group.limits.scores = {};
    group.add("attention", {"dropout"}, body);
    group.add("attention", {"documents dropout later-heads"}, body);
    group.add("attention", {"lengths dropout"}, body);
    group.add(
        "attention", {"documents unpadded dropout", "documents unpadded dropout short"},
        at_shape(attention, AttentionShape{1, shape.length, shape.heads, shape.kv_heads, shape.head_size}));
    // Allowing dropout rules cuDNN out, even for a call that has none.
    if (precision != DType::kF32) group.add("attention", {"hand-written", "hand-written peaked"}, body);
    group.limits.split_key_gradient = true;
    if (precision != DType::kF32 && shape.heads > shape.kv_heads)
      group.add("attention", {"split-keys documents dropout"}, body);
  }
  if (precision == DType::kF32) return;
  for (const auto& [shape, tier] : kPackedShapes) {
    CaseGroup group{table,
                    describe(shape),
                    {precision, shape.batch * shape.length, shape.qkv_width(), shape},
                    tier,
                    true};
    group.limits.plainly_causal = false;
    group.limits.longest_packed = shape.length / 2;
    group.limits.scores = attention_scores({tier == Tier::kLarge ? "window" : ""}, shape.length);
    group.add("attention", {tier == Tier::kLarge ? "window long-documents" : "long-documents"},
              at_shape(attention, shape));
  }
}

}  // namespace trainer::selftest
