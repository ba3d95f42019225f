#include "cuda/fused_attention.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace trainer::cuda {
namespace {

// Holds the deterministic backward pass of 64 samples of 12 heads and 1024 tokens.
constexpr int64_t kMaxWorkspaceBytes = 2048 * kMebibyte;
constexpr int64_t kSlackBytes = kMebibyte;
constexpr int64_t kTileRows = 128;

bool is_hopper(const Gpu& gpu) { return gpu.capability / 10 == 9; }

int64_t bytes_per_sample(const Gpu& gpu, const KernelLimits& limits) {
  const AttentionShape& shape = limits.attention;
  const int64_t length = round_up(shape.length, kTileRows);
  // The queries' gradient and a few sums in fp32; with shared keys, also each query head's share of theirs.
  const int64_t floats = round_up(shape.head_size, 64) * (shape.heads == shape.kv_heads ? 1 : 3) + 4;
  // Hopper avoids atomics by keeping the 16-bit gradient of every score.
  const int64_t scores = limits.deterministic && is_hopper(gpu) ? length : 0;
  return shape.heads * length * (4 * floats + 2 * scores);
}

// As few equal calls as have at most `most` samples each.
int64_t split_evenly(int64_t batch, int64_t most) { return ceil_div(batch, ceil_div(batch, most)); }

int64_t planned_samples(const Gpu& gpu, const KernelLimits& limits) {
  return split_evenly(limits.attention.batch,
                      (kMaxWorkspaceBytes - kSlackBytes) / bytes_per_sample(gpu, limits));
}

}  // namespace

GraphSpec graph_spec(const AttentionShape& shape, DType dtype, bool deterministic) {
  const auto heads_in_rows = [&](int64_t heads, int64_t width) -> StridedShape {
    return {{shape.batch, heads, shape.length, shape.head_size},
            {shape.length * width, shape.head_size, width, 1}};
  };
  return {.dtype = dtype,
          .query = heads_in_rows(shape.heads, shape.qkv_width()),
          .key_value = heads_in_rows(shape.kv_heads, shape.qkv_width()),
          .output = heads_in_rows(shape.heads, shape.heads * shape.head_size),
          .stats = {{shape.batch, shape.heads, shape.length, 1},
                    {shape.heads * shape.length, shape.length, 1, 1}},
          .scale = 1.0F / std::sqrt(static_cast<float>(shape.head_size)),
          .deterministic = deterministic};
}

std::string FusedAttention::obstacle(const Gpu& gpu, const KernelLimits& limits) {
  const AttentionShape& shape = limits.attention;
  const int64_t largest_head = is_hopper(gpu) ? 256 : 128;
  if (limits.precision == DType::kF32) return "cuDNN has no fp32 attention";
  if (limits.attention_dropout) return "cuDNN would draw other dropout masks";
  if (!limits.plainly_causal) return "cuDNN is used only for causal attention over whole samples";
  if (gpu.capability < 80) return "cuDNN needs compute capability 8.0";
  if (limits.deterministic && !is_hopper(gpu) && gpu.capability / 10 != 10) {
    return "cuDNN is not deterministic on this GPU, and is used once determinism is off";
  }
  if (shape.batch < 1 || shape.length < 2) return "cuDNN needs two tokens or more";
  if (shape.head_size % 8 != 0 || shape.head_size > largest_head) {
    return fmt::format("cuDNN needs a head size that is a multiple of 8 up to {}, not {}", largest_head,
                       shape.head_size);
  }
  if (bytes_per_sample(gpu, limits) > kMaxWorkspaceBytes - kSlackBytes) {
    return fmt::format("cuDNN would need {} MiB for one sample{}", bytes_per_sample(gpu, limits) / kMebibyte,
                       limits.deterministic ? ", and less once determinism is off" : "");
  }
  return {};
}

int64_t FusedAttention::workspace_bytes(const Gpu& gpu, const KernelLimits& limits) {
  return planned_samples(gpu, limits) * bytes_per_sample(gpu, limits) + kSlackBytes;
}

FusedAttention::FusedAttention(const Queue& queue, const KernelLimits& limits)
    : queue_(queue), shape_(limits.attention), precision_(limits.precision) {
  AttentionShape part = shape_;
  part.batch = planned_samples(queue.gpu, limits);
  while (true) {
    graphs_ = build_graphs(graph_spec(part, precision_, limits.deterministic), queue.stream);
    const int64_t needed = graphs_->workspace_bytes();
    if (needed <= queue.workspace.bytes()) break;
    const int64_t fitting = part.batch * queue.workspace.bytes() / needed;
    if (fitting == 0) {
      throw Error(fmt::format("cuDNN needs {} MiB for one sample, and {} MiB were planned",
                              needed / part.batch / kMebibyte, queue.workspace.bytes() / kMebibyte));
    }
    part.batch = split_evenly(shape_.batch, fitting);
  }
  samples_per_call_ = part.batch;
  if (samples_per_call_ < shape_.batch &&
      shape_.heads * shape_.length * size_of(DType::kF32) % kVectorBytes != 0) {
    throw Error("cuDNN needs the batch split, which would misalign its statistics at this length");
  }
}

std::string FusedAttention::describe() const {
  if (samples_per_call_ == shape_.batch) return cudnn_name();
  return fmt::format("{}, {} of {} samples a call", cudnn_name(), samples_per_call_, shape_.batch);
}

bool FusedAttention::accepts(const Attention& args, const Tensor& output_grad, const Tensor& qkv_grad) const {
  return args.shape == shape_ && args.qkv.dtype == precision_ && !args.dropout.mask.active() &&
         args.document_starts.empty() && args.lengths.empty() &&
         std::ranges::all_of(std::array{args.qkv, args.output, args.log_sum_exp, output_grad, qkv_grad},
                             is_vector_aligned);
}

GraphOperands FusedAttention::operands_from(int64_t sample, const Attention& args, const Tensor& output_grad,
                                            const Tensor& qkv_grad) const {
  // The last call steps back to stay whole. It repeats a few samples, and one graph serves all calls.
  const int64_t first = std::min(sample, shape_.batch - samples_per_call_);
  const auto address = [&](const Tensor& tensor, int64_t head = 0) {
    return tensor.empty()
               ? nullptr
               : tensor.slice(tensor.size() / shape_.batch * first + head * shape_.head_size, 1).data;
  };
  const int64_t keys = shape_.heads;
  const int64_t values = keys + shape_.kv_heads;
  return {.query = address(args.qkv),
          .key = address(args.qkv, keys),
          .value = address(args.qkv, values),
          .output = address(args.output),
          .stats = address(args.log_sum_exp),
          .output_grad = address(output_grad),
          .query_grad = address(qkv_grad),
          .key_grad = address(qkv_grad, keys),
          .value_grad = address(qkv_grad, values)};
}

void FusedAttention::forward(const Attention& args) {
  for (int64_t sample = 0; sample < shape_.batch; sample += samples_per_call_) {
    graphs_->forward(operands_from(sample, args, {}, {}), queue_.workspace.data);
  }
}

void FusedAttention::backward(const Attention& args, const Tensor& output_grad, const Tensor& qkv_grad) {
  for (int64_t sample = 0; sample < shape_.batch; sample += samples_per_call_) {
    graphs_->backward(operands_from(sample, args, output_grad, qkv_grad), queue_.workspace.data);
  }
}

}  // namespace trainer::cuda
