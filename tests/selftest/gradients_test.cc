// The reference's backward passes against finite differences, and its forward passes against known values.
// The reference takes fp64 tensors anywhere, which makes the differences accurate.
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <deque>
#include <functional>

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
  const NormForward args{random(4, 5), random(4, 5), dropout,     random(5),  random(5),
                         0.01F,        zeros(4, 5),  zeros(4, 5), zeros(4, 2)};
  const NormBackward grads{random(4, 5), args.sum,    args.stats, args.weight,
                           {},           zeros(4, 5), zeros(5),   zeros(5)};
  const Tensor branch_grad = zeros(4, 5);
  kernels.norm_forward(args);
  kernels.norm_backward(grads);
  kernels.dropout(grads.input_grad, dropout, {}, branch_grad);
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
    kernels.gelu_forward(args.output, activated);
  };
  const Differences differences{forward, activated, random(3, 5)};
  const LinearBackward grads{hold(load(differences.output_grad)), args.input, args.weight, zeros(3, 4),
                             zeros(5, 4)};
  const Tensor fused_bias_grad = zeros(5);
  const Tensor bias_grad = zeros(5);
  forward();
  kernels.gelu_backward(args.output, grads.output_grad, fused_bias_grad);
  kernels.bias_backward(grads.output_grad, bias_grad);
  kernels.linear_backward(grads);
  CHECK(differences.worst_error(args.input, grads.input_grad) < kBound);
  CHECK(differences.worst_error(args.weight, grads.weight_grad) < kBound);
  CHECK(differences.worst_error(args.bias, fused_bias_grad) < kBound);
  CHECK(differences.worst_error(args.bias, bias_grad) < kBound);
}

TEST_CASE_METHOD(Fixture, "attention gradients with grouped heads and dropout") {
  const AttentionShape shape{.batch = 2, .length = 5, .heads = 4, .kv_heads = 2, .head_size = 3};
  const Attention args{shape, random(10, shape.qkv_width()), dropout, zeros(10, 12), zeros(8, 5)};
  const Differences differences{[&] { kernels.attention_forward(args); }, args.output, random(10, 12)};
  const Tensor qkv_grad = zeros(10, shape.qkv_width());
  kernels.attention_forward(args);
  kernels.attention_backward(args, differences.output_grad, qkv_grad);
  CHECK(differences.worst_error(args.qkv, qkv_grad) < kBound);
}

TEST_CASE_METHOD(Fixture, "cross-entropy gradients with padding and an unscored row") {
  const std::vector<int32_t> targets = {4, kUnscored, 0};
  const CrossEntropy args{random(3, 8), 5, host_tensor(targets.data(), 3), {}, zeros(3)};
  const Tensor grad = hold(load(args.logits));
  kernels.cross_entropy({grad, args.vocab_size, args.targets, row({2.5}), args.losses});
  const Differences differences{[&] { kernels.cross_entropy(args); }, args.losses, row({2.5, 2.5, 2.5})};
  CHECK(differences.worst_error(args.logits, grad) < kBound);
}

TEST_CASE_METHOD(Fixture, "forward passes give values known in advance") {
  const Tensor pair = zeros(1, 2);
  kernels.gelu_forward(row({1, -2}), pair);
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
