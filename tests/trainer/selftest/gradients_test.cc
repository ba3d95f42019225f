// The reference's backward passes against finite differences, and its forward passes against known values.
// The reference takes fp64 tensors anywhere, which makes the differences accurate.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <deque>
#include <functional>

#include "core/positions.h"
#include "trainer/selftest/matrix.h"
#include "trainer/selftest/reference_kernels.h"

namespace trainer::selftest {
namespace {

struct Fixture {
  ReferenceKernels kernels;
  std::deque<Matrix> storage;
  std::vector<int64_t> samples = {11, 5};
  Dropout dropout{DropoutMask(0.3, {.seed = 9}), host_tensor(samples.data(), 2)};

  Tensor hold(Matrix values) {
    Matrix& held = storage.emplace_back(std::move(values));
    return host_tensor(held.values.data(), held.size()).reshape(held.rows, held.cols);
  }
  Tensor zeros(int64_t rows, int64_t cols = 1) { return hold(Matrix(rows, cols)); }
  Tensor random(int64_t rows, int64_t cols = 1) { return hold(random_matrix(storage.size(), rows, cols)); }
  Tensor row(std::vector<double> values) {
    Matrix matrix(1, std::ssize(values));
    matrix.values = std::move(values);
    return hold(matrix);
  }
};

// `forward` writes `output`, and `output_grad` is the gradient of a loss that is linear in it.
struct Differences {
  std::function<void()> forward;
  Tensor output;
  Tensor output_grad;

  double loss() const {
    forward();
    double sum = 0;
    for (int64_t i = 0; i < output.size(); ++i) sum += output.as<double>()[i] * output_grad.as<double>()[i];
    return sum;
  }

  double worst_error(const Tensor& input, const Tensor& input_grad) const {
    constexpr double kStep = 1e-5;
    double worst = 0;
    for (int64_t i = 0; i < input.size(); ++i) {
      double& value = input.as<double>()[i];
      value += kStep;
      const double above = loss();
      value -= 2 * kStep;
      const double below = loss();
      value += kStep;
      const double error = std::abs((above - below) / (2 * kStep) - input_grad.as<double>()[i]);
      if (std::isnan(error) || error > worst) worst = error;
    }
    return worst;
  }
};

constexpr double kBound = 1e-7;

void check_values(const Tensor& actual, const std::vector<double>& expected) {
  REQUIRE(actual.size() == std::ssize(expected));
  for (int64_t i = 0; i < actual.size(); ++i) CHECK(std::abs(actual.as<double>()[i] - expected[i]) < kBound);
}

TEST_CASE_METHOD(Fixture, "embedding gradients") {
  const std::vector<int32_t> ids = {2, 0, 2, 3, 2, 0};
  const Tensor tokens = host_tensor(ids.data(), 6).reshape(2, 3);
  const EmbeddingForward args{tokens, random(4, 5), random(4, 5), dropout, zeros(6, 5)};
  const EmbeddingBackward grads{tokens, {}, random(6, 5), dropout, zeros(4, 5), zeros(4, 5)};
  kernels.embedding_backward(grads);
  const Differences differences{[&] { kernels.embedding_forward(args); }, args.output, grads.output_grad};
  CHECK(differences.worst_error(args.token_table, grads.token_table_grad) < kBound);
  CHECK(differences.worst_error(args.position_table, grads.position_table_grad) < kBound);
}

TEST_CASE_METHOD(Fixture, "norm gradients, and dropout as its own backward") {
  const NormKind kind = GENERATE(NormKind::kLayer, NormKind::kRms);
  const NormForward args{random(4, 5), random(4, 5), dropout,     random(5),   random(5),
                         0.01F,        zeros(4, 5),  zeros(4, 5), zeros(4, 2), kind};
  const NormBackward grads{random(4, 5), args.sum, args.stats, args.weight, {},
                           zeros(4, 5),  zeros(5), zeros(5),   kind};
  const Tensor branch_grad = zeros(4, 5);
  kernels.norm_forward(args);
  kernels.norm_backward(grads);
  kernels.add_bias_and_residual(grads.input_grad, {}, dropout, {}, branch_grad);
  const Differences differences{[&] { kernels.norm_forward(args); }, args.output, grads.output_grad};
  CHECK(differences.worst_error(args.input, grads.input_grad) < kBound);
  CHECK(differences.worst_error(args.branch, branch_grad) < kBound);
  CHECK(differences.worst_error(args.weight, grads.weight_grad) < kBound);
  CHECK(differences.worst_error(args.bias, grads.bias_grad) < kBound);
}

TEST_CASE_METHOD(Fixture, "gradients of a linear layer followed by GELU") {
  const LinearForward args{random(3, 4), random(5, 4), random(5), random(3, 5), zeros(3, 5)};
  const Tensor activated = zeros(3, 5);
  const auto forward = [&] {
    kernels.linear_forward(args);
    kernels.activation_forward(Activation::kGelu, args.output, activated);
  };
  const Differences differences{forward, activated, random(3, 5)};
  const LinearBackward grads{hold(load(differences.output_grad)), args.input, args.weight, zeros(3, 4),
                             zeros(5, 4)};
  const Tensor fused_bias_grad = zeros(5);
  const Tensor bias_grad = zeros(5);
  forward();
  kernels.activation_backward(Activation::kGelu, args.output, grads.output_grad, grads.output_grad,
                              fused_bias_grad);
  kernels.bias_backward(grads.output_grad, bias_grad);
  kernels.linear_backward(grads);
  CHECK(differences.worst_error(args.input, grads.input_grad) < kBound);
  CHECK(differences.worst_error(args.weight, grads.weight_grad) < kBound);
  CHECK(differences.worst_error(args.bias, fused_bias_grad) < kBound);
  CHECK(differences.worst_error(args.bias, bias_grad) < kBound);
}

TEST_CASE_METHOD(Fixture, "attention gradients with grouped heads and dropout") {
  const AttentionShape shape{.batch = 2, .length = 5, .heads = 4, .kv_heads = 2, .head_size = 3};
  Attention args{shape, random(10, shape.qkv_width()), dropout, zeros(10, 12), zeros(8, 5)};
  const std::vector<int32_t> starts = {0, 0, 2, 2, 2, 0, 1, 1, 1, 4};
  const std::vector<int32_t> lengths = {3, 5};
  SECTION("causal") {}
  SECTION("in documents") { args.document_starts = host_tensor(starts.data(), 10); }
  SECTION("in both directions") { args.lengths = host_tensor(lengths.data(), 2); }
  const Differences differences{[&] { kernels.attention_forward(args); }, args.output, random(10, 12)};
  const Tensor qkv_grad = zeros(10, shape.qkv_width());
  kernels.attention_forward(args);
  kernels.attention_backward(args, differences.output_grad, qkv_grad);
  CHECK(differences.worst_error(args.qkv, qkv_grad) < kBound);
}

TEST_CASE_METHOD(Fixture, "cross-entropy gradients with padding and an unscored row") {
  const std::vector<int32_t> targets = {4, kUnscored, 0};
  const CrossEntropy args{random(3, 8), 5,        host_tensor(targets.data(), 3),
                          {},           zeros(3), GENERATE(0.0F, 1.5F)};
  const Tensor grad = hold(load(args.logits));
  kernels.cross_entropy({grad, args.vocab_size, args.targets, row({2.5}), args.losses, args.softcap});
  const Differences differences{[&] { kernels.cross_entropy(args); }, args.losses, row({2.5, 2.5, 2.5})};
  CHECK(differences.worst_error(args.logits, grad) < kBound);
}

TEST_CASE_METHOD(Fixture, "gradients of ReLU squared and the exact GELU") {
  const Activation kind = GENERATE(Activation::kReluSquared, Activation::kGeluErf);
  const Tensor input = random(4, 6);
  const Tensor output = zeros(4, 6);
  const Tensor input_grad = zeros(4, 6);
  const Differences differences{[&] { kernels.activation_forward(kind, input, output); }, output,
                                random(4, 6)};
  kernels.activation_backward(kind, input, differences.output_grad, input_grad, {});
  CHECK(differences.worst_error(input, input_grad) < kBound);
}

TEST_CASE_METHOD(Fixture, "gradients of the gated activations") {
  const Gating args{GENERATE(Activation::kSwiGlu, Activation::kGeGlu, Activation::kSigmoidGlu), random(4, 3),
                    random(4, 3)};
  const Tensor output = zeros(4, 3);
  const Tensor gate_grad = zeros(4, 3);
  const Tensor value_grad = zeros(4, 3);
  const Differences differences{[&] { kernels.gate_forward(args, output); }, output, random(4, 3)};
  kernels.gate_backward(args, differences.output_grad, gate_grad, value_grad);
  CHECK(differences.worst_error(args.gates.whole, gate_grad) < kBound);
  CHECK(differences.worst_error(args.values.whole, value_grad) < kBound);
}

TEST_CASE_METHOD(Fixture, "gradients of the causal convolution") {
  const std::vector<int32_t> starts = {0, 0, 0, 3, 3, 0, 1, 1, 1, 1};
  const CausalConvolution args{random(10, 2), 5, random(2, 3), host_tensor(starts.data(), 10)};
  const Tensor output = zeros(10, 2);
  const Tensor input_grad = zeros(10, 2);
  const Tensor weight_grad = zeros(2, 3);
  const Differences differences{[&] { kernels.delta_rule().convolution_forward(args, output); }, output,
                                random(10, 2)};
  kernels.delta_rule().convolution_backward(args, differences.output_grad, input_grad, weight_grad);
  CHECK(differences.worst_error(args.input.whole, input_grad) < kBound);
  CHECK(differences.worst_error(args.weight, weight_grad) < kBound);
}

TEST_CASE_METHOD(Fixture, "gradients of the gated delta rule") {
  const std::vector<int32_t> starts = {0, 0, 0, 3, 3, 0, 1, 1, 1, 1};
  const DeltaRule args{{2, 5, 1, 2, 3, 2}, random(10, 10), random(10, 4),
                       random(2),          random(2),      host_tensor(starts.data(), 10)};
  const Tensor output = zeros(10, 4);
  const Differences differences{[&] { kernels.delta_rule().forward(args, output); }, output, random(10, 4)};
  const DeltaRuleGradients grads{differences.output_grad, zeros(10, 10), zeros(10, 4), zeros(2), zeros(2)};
  kernels.delta_rule().backward(args, grads);
  CHECK(differences.worst_error(args.qkv, grads.qkv) < kBound);
  CHECK(differences.worst_error(args.gates.whole, grads.gates.whole) < kBound);
  CHECK(differences.worst_error(args.a_log, grads.a_log) < kBound);
  CHECK(differences.worst_error(args.dt_bias, grads.dt_bias) < kBound);
}

TEST_CASE_METHOD(Fixture, "gradients of QK-norm and rotary positions") {
  const AttentionShape shape{.batch = 2, .length = 3, .heads = 2, .kv_heads = 1, .head_size = 4};
  const std::vector<double> frequencies = {1, 0.3};
  const Tensor input = random(6, 16);
  const Rotary args{shape, frequencies, zeros(6, 16), {}, 5, random(4), random(4), 0.01F, zeros(6, 12)};
  const auto forward = [&] {
    store(load(input), args.qkv);
    kernels.rotary_forward(args);
  };
  const Differences differences{forward, args.qkv, random(6, 16)};
  const Tensor grad = hold(load(differences.output_grad));
  const Tensor query_grad = zeros(4);
  const Tensor key_grad = zeros(4);
  forward();
  kernels.rotary_backward(args, grad, query_grad, key_grad);
  CHECK(differences.worst_error(input, grad) < kBound);
  CHECK(differences.worst_error(args.query_weight, query_grad) < kBound);
  CHECK(differences.worst_error(args.key_weight, key_grad) < kBound);
}

TEST_CASE_METHOD(Fixture, "two shards of a vocabulary give the loss and the gradient of the whole") {
  const int32_t target = 3;
  const Tensor whole = random(1, 6);
  const Tensor parts = hold(load(whole)).reshape(2, 3);
  const Tensor losses = zeros(3);
  const Tensor statistics = zeros(2, kShardStatistics);
  const auto shard = [&](int64_t index) {
    return CrossEntropy{parts.slice_rows(index, 1),
                        3 - index,
                        host_tensor(&target, 1),
                        row({2}),
                        losses.slice(index, 1),
                        1.5F,
                        3 * index};
  };
  kernels.cross_entropy({whole, 5, host_tensor(&target, 1), row({2}), losses.slice(2, 1), 1.5F});
  for (const int index : {0, 1}) kernels.shard_statistics(shard(index), statistics.slice_rows(index, 1));
  for (const int index : {0, 1}) kernels.sharded_cross_entropy(shard(index), statistics);
  check_values(parts, load(whole).values);
  check_values(losses, std::vector(3, load(losses)[2]));
}

TEST_CASE_METHOD(Fixture, "a slice of rows has the mask that they have in the whole") {
  const Tensor input = random(6, 5);
  const Tensor whole = zeros(6, 5);
  const Tensor slice = zeros(3, 5);
  kernels.add_bias_and_residual(input, {}, dropout, {}, whole);
  kernels.add_bias_and_residual(input.slice_rows(2, 3), {}, {dropout.mask, dropout.samples, 3, 2}, {}, slice);
  check_values(slice, load(whole.slice_rows(2, 3)).values);
}

TEST_CASE("rotary angles are within 1e-6 of fp64 at far positions") {
  const std::vector<double> frequencies = {1, 0.7498942093324559, 0.01, 1e-4, 1.3e-7};
  const RotaryAngles angles(frequencies);
  for (const int64_t position : {0, 257, 4095, 32767, 1 << 24}) {
    for (int pair = 0; pair < std::ssize(frequencies); ++pair) {
      const double angle = static_cast<double>(position) * frequencies[pair];
      CHECK(std::abs(angles.at(position, pair).cosine - std::cos(angle)) < 1e-6);
      CHECK(std::abs(angles.at(position, pair).sine - std::sin(angle)) < 1e-6);
    }
  }
}

TEST_CASE_METHOD(Fixture, "forward passes give values known in advance") {
  const Tensor pair = zeros(1, 2);
  kernels.activation_forward(Activation::kGelu, row({1, -2}), pair);
  check_values(pair, {0.8411919906, -0.0454023059});

  kernels.norm_forward({.input = row({1, 7}),
                        .weight = row({5, 10}),
                        .bias = row({1, 2}),
                        .epsilon = 16,
                        .output = pair,
                        .stats = zeros(1, 2)});
  check_values(pair, {-2, 8});

  // The second query weighs the values 4 and 8 as 1 to 3; the first sees only its own.
  const Tensor qkv = row({9, 0, 4, 1, std::log(3.0), 8}).reshape(2, 3);
  const Attention attention{{1, 2, 1, 1, 1}, qkv, {}, zeros(2), pair};
  kernels.attention_forward(attention);
  check_values(attention.output, {4, 7});
  check_values(attention.log_sum_exp, {0, std::log(4.0)});

  const int32_t target = 1;
  const Tensor loss = zeros(1);
  kernels.cross_entropy({row({std::log(3.0), 0, 50}), 2, host_tensor(&target, 1), {}, loss});
  check_values(loss, {std::log(4.0)});
}

}  // namespace
}  // namespace trainer::selftest
