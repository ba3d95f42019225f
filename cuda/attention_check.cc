#include "cuda/attention_check.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "core/arena.h"
#include "cuda/fused_attention.h"
#include "cuda/kernels/operations.h"
#include "cuda/update/operations.h"

namespace trainer::cuda {
namespace {

// Rounding to bf16 parts the two by about 0.3%; a wrong mask, stride or scale by tens of per cent.
constexpr double kTolerance = 0.02;

// Two samples and two tiles of rows reach every stride and both sides of the mask.
KernelLimits shortened(KernelLimits limits) {
  limits.attention.batch = std::min<int64_t>(limits.attention.batch, 2);
  limits.attention.length = std::min<int64_t>(limits.attention.length, 256);
  return limits;
}

struct Trial {
  Trial(Arena& arena, const Gpu& gpu, const KernelLimits& limits) {
    const AttentionShape& shape = limits.attention;
    const int64_t rows = shape.batch * shape.length;
    args = {.shape = shape,
            .qkv = arena.take(limits.precision, rows, shape.qkv_width()),
            .output = arena.take(limits.precision, rows, shape.heads * shape.head_size),
            .log_sum_exp = arena.take(DType::kF32, shape.batch * shape.heads, shape.length)};
    output_grad = arena.take(limits.precision, rows, args.output.cols);
    qkv_grad = arena.take(limits.precision, rows, args.qkv.cols);
    workspace = arena.take_bytes(
        std::max(FusedAttention::workspace_bytes(gpu, limits), args.qkv.size() * size_of(DType::kF32)));
  }

  std::array<Tensor, 3> results() const { return {args.output, args.log_sum_exp, qkv_grad}; }

  Attention args;
  Tensor output_grad;
  Tensor qkv_grad;
  Tensor workspace;  // Last, so that it can grow into whatever lies behind it.
};

void randomize(const Queue& queue, const Tensor& tensor, uint64_t subject) {
  const Tensor normals{tensor.device, queue.scratch<float>(tensor.size()), DType::kF32, tensor.size()};
  fill_normal(queue,
              {.output = normals, .region = {.count = normals.size()}, .deviation = 1, .subject = subject});
  convert(queue, {normals, tensor});
}

std::vector<float> download(Stream& stream, const Tensor& tensor) {
  std::vector<uint8_t> bytes(tensor.bytes());
  stream.copy(tensor, host_tensor(bytes.data(), tensor.bytes()));
  stream.synchronize();
  std::vector<float> values(tensor.size());
  convert(bytes.data(), tensor.dtype, values.data(), DType::kF32, tensor.size());
  return values;
}

double relative_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    error += std::pow(double{actual[i]} - expected[i], 2);
    norm += std::pow(double{expected[i]}, 2);
  }
  return std::sqrt(error / norm);
}

}  // namespace

int64_t attention_check_workspace_bytes(const Gpu& gpu, const KernelLimits& limits) {
  return layout_bytes<Trial>(gpu, shortened(limits));
}

void check_fused_attention(Stream& stream, const Queue& queue, const KernelLimits& limits) {
  const auto trial = lay_out<Trial>(queue.workspace, queue.gpu, shortened(limits));
  const int64_t taken =
      static_cast<std::byte*>(trial.workspace.data) - static_cast<std::byte*>(queue.workspace.data);
  const Queue rest{queue.gpu, queue.stream, queue.workspace.slice(taken, queue.workspace.size() - taken)};
  FusedAttention fused(rest, shortened(limits));
  randomize(rest, trial.args.qkv, 0);
  randomize(rest, trial.output_grad, 1);

  attention_forward(rest, trial.args);
  attention_backward(rest, trial.args, trial.output_grad, trial.qkv_grad);
  std::vector<std::vector<float>> expected;
  for (const Tensor& result : trial.results()) {
    expected.push_back(download(stream, result));
    stream.zero(result);
  }

  fused.forward(trial.args);
  fused.backward(trial.args, trial.output_grad, trial.qkv_grad);
  constexpr std::array kNames{"output", "log-sum-exp", "gradient"};
  for (size_t i = 0; i < kNames.size(); ++i) {
    const double error = relative_error(download(stream, trial.results()[i]), expected[i]);
    if (std::isnan(error) || error > kTolerance) {
      throw Error(fmt::format("the {} of {} is off by {:.1f}%", kNames[i], cudnn_name(), 100 * error));
    }
  }
}

}  // namespace trainer::cuda
