#include "cuda/kernel_set.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "core/arena.h"
#include "cuda/attention_check.h"
#include "cuda/fused_attention.h"
#include "cuda/kernels/operations.h"
#include "cuda/kernels/speech.h"
#include "cuda/matmul.h"
#include "cuda/stream.h"

namespace trainer::cuda {
namespace {

// cuDNN for one pass of attention, or else the reason why that pass is hand-written.
struct AttentionChoice {
  AttentionChoice(const Queue& queue, Stream& stream, const KernelLimits& limits, Pass pass)
      : reason(FusedAttention::unsupported_reason(queue.gpu, limits, pass)) {
    // This loads cuDNN. A missing library ends the run, since the user can mend that.
    if (reason.empty()) reason = FusedAttention::unsupported_version_reason(queue.gpu, limits, pass);
    if (!reason.empty()) return;
    try {
      fused.emplace(queue, limits, pass, FusedAttention::planned_part(queue.gpu, limits, pass));
      check_fused_attention(stream, queue, limits, pass, fused->part());
    } catch (const std::exception& error) {
      stream.synchronize();  // This throws too if the failure has corrupted the CUDA context.
      fused.reset();
      reason = error.what();
      std::ranges::replace(reason, '\n', ' ');
    }
  }

  std::string reason;
  std::optional<FusedAttention> fused;
};

class CudaKernels final : public Kernels {
 public:
  CudaKernels(const Queue& queue, Stream& stream, const KernelLimits& limits)
      : queue_(queue),
        cublaslt_(queue, limits),
        suits_mma_(attention_suits_mma(queue.gpu, limits.precision, limits.attention)),
        forward_(queue, stream, limits, Pass::kForward),
        backward_(queue, stream, limits, Pass::kBackward) {}

  std::string describe() const override {
    const auto name_of_pass = [&](const AttentionChoice& choice) {
      if (choice.fused) return cudnn_name() + choice.fused->describe_split();
      return fmt::format("hand-written {} tensor cores ({})", suits_mma_ ? "on" : "without", choice.reason);
    };
    std::string attention = name_of_pass(forward_);
    // If both passes are hand-written, only the forward pass's reason is given, since it explains both.
    if (name_of_pass(backward_) != attention && (forward_.fused || backward_.fused))
      attention += "; its backward pass: " + name_of_pass(backward_);
    return fmt::format("products: {}; attention: {}", cublaslt_.describe(), attention);
  }

  SpeechKernels& speech() override { return speech_; }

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
    if (forward_.fused && forward_.fused->accepts(args)) {
      forward_.fused->run(args);
    } else {
      cuda::attention_forward(queue_, args);
    }
  }

  void attention_backward(const Attention& args, const Tensor& output_grad, const Tensor& qkv_grad) override {
    if (backward_.fused && backward_.fused->accepts(args, output_grad, qkv_grad)) {
      backward_.fused->run(args, output_grad, qkv_grad);
    } else {
      cuda::attention_backward(queue_, args, output_grad, qkv_grad);
    }
  }

  void cross_entropy(const CrossEntropy& args) override { cuda::cross_entropy(queue_, args); }
  void add_sum(const Tensor& values, const Tensor& totals) override { cuda::add_sum(queue_, values, totals); }

 private:
  Queue queue_;
  Speech speech_{queue_};
  CublasLt cublaslt_;
  bool suits_mma_;
  AttentionChoice forward_;
  AttentionChoice backward_;
};

}  // namespace

int64_t kernel_workspace_bytes(const Gpu& gpu, const KernelLimits& limits) {
  int64_t bytes = std::max({CublasLt::kWorkspaceBytes, embedding_workspace_bytes(limits),
                            norm_workspace_bytes(gpu, limits), column_sum_workspace_bytes(gpu, limits),
                            rotary_workspace_bytes(gpu), attention_workspace_bytes(limits.attention),
                            sum_workspace_bytes(gpu)});
  for (const Pass pass : {Pass::kForward, Pass::kBackward}) {
    if (!FusedAttention::unsupported_reason(gpu, limits, pass).empty()) continue;
    bytes = std::max({bytes, FusedAttention::workspace_bytes(gpu, limits, pass),
                      attention_check_workspace_bytes(gpu, limits, pass)});
  }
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
