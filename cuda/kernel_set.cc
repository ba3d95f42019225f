#include "cuda/kernel_set.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "core/arena.h"
#include "cuda/attention_check.h"
#include "cuda/fused_attention.h"
#include "cuda/kernels/delta_rule.h"
#include "cuda/kernels/experts.h"
#include "cuda/kernels/head.h"
#include "cuda/kernels/operations.h"
#include "cuda/kernels/speech.h"
#include "cuda/matmul.h"
#include "cuda/packed_attention.h"
#include "cuda/stream.h"

namespace trainer::cuda {
namespace {

// Returns why `set_up` failed, on one line, or an empty string.
std::string failure_of(Stream& stream, const std::function<void()>& set_up) {
  try {
    set_up();
    return {};
  } catch (const std::exception& error) {
    stream.synchronize();  // This throws too if the failure has corrupted the CUDA context.
    std::string reason = error.what();
    std::ranges::replace(reason, '\n', ' ');
    return reason;
  }
}

// cuDNN for long packed documents, or else the reason why they are left to the hand-written kernel.
struct PackedChoice {
  PackedChoice(const Queue& queue, Stream& stream, const KernelLimits& limits) {
    if (limits.longest_packed == 0) return;
    reason = PackedAttention::unsupported_reason(queue.gpu, limits);
    if (!reason.empty()) return;
    cudnn_version();  // This loads cuDNN. A missing library ends the run, since the user can mend that.
    reason = failure_of(stream, [&] {
      check_packed_attention(stream, queue, limits);
      packed.emplace(queue, limits);
    });
  }

  std::string reason;
  std::optional<PackedAttention> packed;
};

// cuDNN for one pass of attention, or else the reason why that pass is hand-written.
struct AttentionChoice {
  AttentionChoice(const Queue& queue, Stream& stream, const KernelLimits& limits, Pass pass)
      : reason(FusedAttention::unsupported_reason(queue.gpu, limits, pass)) {
    // This loads cuDNN. A missing library ends the run, since the user can mend that.
    if (reason.empty()) reason = FusedAttention::unsupported_version_reason(queue.gpu, limits, pass);
    if (!reason.empty()) return;
    reason = failure_of(stream, [&] {
      fused.emplace(queue, limits, pass, FusedAttention::planned_part(queue.gpu, limits, pass));
      check_fused_attention(stream, queue, limits, pass, fused->part());
    });
    if (!reason.empty()) fused.reset();
  }

  std::string reason;
  std::optional<FusedAttention> fused;
};

// cuDNN needs a graph for each window, so this returns the limits of each kind of call.
std::vector<KernelLimits> limits_by_window(const KernelLimits& limits) {
  std::vector<KernelLimits> all = {limits};
  if (limits.scores.window > 0 && limits.also_unwindowed) all.emplace_back(limits).scores.window = 0;
  return all;
}

// Both passes of the attention calls that have one window.
struct AttentionChoices {
  AttentionChoices(const Queue& queue, Stream& stream, const KernelLimits& limits)
      : suits_mma(attention_suits_mma(queue.gpu, limits.precision, limits.attention)),
        forward(queue, stream, limits, Pass::kForward),
        backward(queue, stream, limits, Pass::kBackward),
        documents(queue, stream, limits) {}

  std::string describe() const {
    if (documents.packed)
      return cudnn_name() +
             " for the forward pass of long documents, and otherwise hand-written on tensor cores";
    const auto name_of_pass = [&](const AttentionChoice& choice) {
      if (choice.fused) return cudnn_name() + choice.fused->describe_split();
      return fmt::format("hand-written {} tensor cores ({})", suits_mma ? "on" : "without",
                         documents.reason.empty() ? choice.reason : documents.reason);
    };
    std::string text = name_of_pass(forward);
    // If both passes are hand-written, only the forward pass's reason is given, since it explains both.
    if (name_of_pass(backward) != text && (forward.fused || backward.fused))
      text += "; its backward pass: " + name_of_pass(backward);
    return text;
  }

  bool suits_mma;
  AttentionChoice forward;
  AttentionChoice backward;
  PackedChoice documents;
};

class Fp8Operations final : public Fp8Kernels {
 public:
  Fp8Operations(Kernels& plain, const Queue& queue, CublasLt& cublaslt)
      : Fp8Kernels(plain), queue_(queue), cublaslt_(cublaslt) {}

  void cast(const Tensor& input, const Fp8Codes& rounded) override { fp8_cast(queue_, input, rounded); }
  void matmul(const Fp8Matmul& args) override { cublaslt_.fp8_matmul(args); }

  void norm_forward(const NormForward& args, const Fp8Codes& rounded) override {
    fp8_norm_forward(queue_, args, rounded);
  }
  void apply_activation(Activation kind, const Tensor& input, const Tensor& output,
                        const Fp8Codes& rounded) override {
    fp8_activation_forward(queue_, kind, input, output, rounded);
  }
  void differentiate_activation(Activation kind, const Tensor& input, const Tensor& output_grad,
                                const Tensor& input_grad, const Tensor& bias_grad,
                                const Fp8Codes& rounded) override {
    fp8_activation_backward(queue_, kind, input, output_grad, input_grad, bias_grad, rounded);
  }

 private:
  const Queue& queue_;
  CublasLt& cublaslt_;
};

class CudaKernels final : public Kernels {
 public:
  CudaKernels(const Queue& queue, Stream& stream, const KernelLimits& limits)
      : queue_(queue), cublaslt_(queue, limits), splits_key_gradient_(limits.split_key_gradient) {
    for (const KernelLimits& each : limits_by_window(limits)) attention_.emplace_back(queue, stream, each);
  }

  std::string describe() const override {
    std::string attention = attention_.back().describe();
    if (const std::string windowed = attention_.front().describe(); windowed != attention)
      attention += "; with a window: " + windowed;
    return fmt::format("matmuls: {}; attention: {}", cublaslt_.describe(), attention);
  }

  HeadKernels& head() override { return head_; }
  SpeechKernels& speech() override { return speech_; }
  DeltaRuleKernels& delta_rule() override { return delta_rule_; }
  ExpertKernels& experts() override { return experts_; }
  Fp8Kernels& fp8() override { return fp8_; }

  void embedding_forward(const EmbeddingForward& args) override { cuda::embedding_forward(queue_, args); }
  void embedding_backward(const EmbeddingBackward& args) override { cuda::embedding_backward(queue_, args); }
  void norm_forward(const NormForward& args) override { cuda::norm_forward(queue_, args); }
  void norm_backward(const NormBackward& args) override { cuda::norm_backward(queue_, args); }
  void linear_forward(const LinearForward& args) override { cublaslt_.linear_forward(args); }
  void linear_backward(const LinearBackward& args) override { cublaslt_.linear_backward(args); }

  void matmul(const Matmul& args) override { cublaslt_.matmul(args); }
  void dequantize(const Dequantize& args) override { cuda::dequantize(queue_, args); }
  void bias_backward(const Tensor& output_grad, const Tensor& bias_grad) override {
    cuda::bias_backward(queue_, output_grad, bias_grad);
  }

  void activation_forward(Activation kind, const Tensor& input, const Tensor& output) override {
    cuda::activation_forward(queue_, kind, input, output);
  }

  void activation_backward(Activation kind, const Tensor& input, const Tensor& output_grad,
                           const Tensor& input_grad, const Tensor& bias_grad) override {
    cuda::activation_backward(queue_, kind, input, output_grad, input_grad, bias_grad);
  }

  void gate_forward(const Gating& args, const Tensor& output) override {
    cuda::gate_forward(queue_, args, output);
  }
  void gate_backward(const Gating& args, const Tensor& output_grad, const Submatrix& gate_grad,
                     const Submatrix& value_grad) override {
    cuda::gate_backward(queue_, args, output_grad, gate_grad, value_grad);
  }
  void scaled_copy(const ScaledCopy& args) override { cuda::scaled_copy(queue_, args); }
  void row_dots(const RowDots& args) override { cuda::row_dots(queue_, args); }
  void sharded_norm_forward(const ShardedNorm& args, const Submatrix& output) override {
    cuda::sharded_norm_forward(queue_, args, output);
  }
  void sharded_norm_backward(const ShardedNorm& args, const Submatrix& output_grad, const Tensor& projections,
                             const Submatrix& input_grad, const Tensor& weight_grad) override {
    cuda::sharded_norm_backward(queue_, args, output_grad, projections, input_grad, weight_grad);
  }

  void add_bias_and_residual(const Tensor& input, const Tensor& bias, const Dropout& dropout,
                             const Tensor& residual, const Tensor& output) override {
    cuda::add_bias_and_residual(queue_, input, bias, dropout, residual, output);
  }

  void rotary_forward(const Rotary& args) override { cuda::rotary_forward(queue_, args); }

  void rotary_backward(const Rotary& args, const Tensor& qkv_grad, const Tensor& query_weight_grad,
                       const Tensor& key_weight_grad) override {
    cuda::rotary_backward(queue_, args, qkv_grad, query_weight_grad, key_weight_grad);
  }

  void cached_attention(const CachedAttention& args) override { cuda::cached_attention(queue_, args); }

  void shard_statistics(const CrossEntropy& args, const Tensor& statistics) override {
    cuda::shard_statistics(queue_, args, statistics);
  }

  void sharded_cross_entropy(const CrossEntropy& args, const Tensor& all_statistics) override {
    cuda::sharded_cross_entropy(queue_, args, all_statistics);
  }

  // Both implementations save the same statistics, so either backward pass can follow either forward pass.
  void attention_forward(const Attention& args) override {
    for (AttentionChoices& choices : attention_) {
      std::optional<FusedAttention>& fused = choices.forward.fused;
      if (fused && fused->accepts(args)) return fused->run(args);
      std::optional<PackedAttention>& packed = choices.documents.packed;
      if (packed && packed->accepts(args)) return packed->run(args);
    }
    cuda::attention_forward(queue_, args);
  }

  void attention_backward(const Attention& args, const Tensor& output_grad, const Tensor& qkv_grad) override {
    for (AttentionChoices& choices : attention_) {
      std::optional<FusedAttention>& fused = choices.backward.fused;
      if (fused && fused->accepts(args, output_grad, qkv_grad))
        return fused->run(args, output_grad, qkv_grad);
    }
    cuda::attention_backward(queue_, args, output_grad, qkv_grad, splits_key_gradient_);
  }

  void cross_entropy(const CrossEntropy& args) override { cuda::cross_entropy(queue_, args); }
  void add_sum(const Tensor& values, const Tensor& totals) override { cuda::add_sum(queue_, values, totals); }

 private:
  Queue queue_;
  HeadOperations head_{queue_};
  Speech speech_{queue_};
  GatedDeltaRule delta_rule_{queue_};
  Experts experts_{queue_};
  CublasLt cublaslt_;
  Fp8Operations fp8_{*this, queue_, cublaslt_};
  bool splits_key_gradient_;
  std::deque<AttentionChoices> attention_;
};

}  // namespace

int64_t kernel_workspace_bytes(const Gpu& gpu, const KernelLimits& limits) {
  int64_t bytes = std::max(
      {CublasLt::kWorkspaceBytes, embedding_workspace_bytes(limits), norm_workspace_bytes(gpu, limits),
       column_sum_workspace_bytes(gpu, limits) + kMaximaBytes, rotary_workspace_bytes(gpu),
       attention_workspace_bytes(gpu, limits), sum_workspace_bytes(gpu)});
  for (const Pass pass : {Pass::kForward, Pass::kBackward}) {
    if (!FusedAttention::unsupported_reason(gpu, limits, pass).empty()) continue;
    bytes = std::max({bytes, FusedAttention::workspace_bytes(gpu, limits, pass),
                      attention_check_workspace_bytes(gpu, limits, pass)});
  }
  if (limits.longest_packed > 0 && PackedAttention::unsupported_reason(gpu, limits).empty())
    bytes = std::max(
        {bytes, PackedAttention::workspace_bytes(limits), packed_check_workspace_bytes(gpu, limits)});
  return round_up(bytes, Arena::kAlignment);
}

std::unique_ptr<Kernels> make_kernels(const Gpu& gpu, Stream& stream, const Tensor& workspace,
                                      const KernelLimits& limits) {
  const int64_t bytes = kernel_workspace_bytes(gpu, limits);
  ensure(workspace.bytes() >= bytes && reinterpret_cast<uintptr_t>(workspace.data) % Arena::kAlignment == 0,
         "the kernels' workspace is too small or misaligned");
  // A larger workspace must not change how attention is split.
  return std::make_unique<CudaKernels>(
      Queue{gpu, native_stream(stream), workspace.as_bytes().slice(0, bytes)}, stream, limits);
}

}  // namespace trainer::cuda
