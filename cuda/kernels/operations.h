// The hand-written kernels, as host functions. core/kernels.h says what each computes.
#pragma once

#include "core/fp8.h"
#include "core/kernels.h"
#include "cuda/gpu.h"

namespace trainer::cuda {

void embedding_forward(const Queue& queue, const EmbeddingForward& args);
void embedding_backward(const Queue& queue, const EmbeddingBackward& args);
void norm_forward(const Queue& queue, const NormForward& args);
void norm_backward(const Queue& queue, const NormBackward& args);
// output = matmul (fp32) + bias + the optional residual, where cuBLASLt cannot fuse them.
void add_bias(const Queue& queue, const Tensor& matmul_output, const Tensor& bias, const Tensor& residual,
              const Tensor& output);
// totals (fp32 [width]) += the column sums of partials ([rows, width]). Does nothing if `totals` is left out.
void add_partial_sums(const Queue& queue, const float* partials, int64_t rows, const Tensor& totals);
void dequantize(const Queue& queue, const Dequantize& args);
void bias_backward(const Queue& queue, const Tensor& output_grad, const Tensor& bias_grad);
void activation_forward(const Queue& queue, Activation kind, const Tensor& input, const Tensor& output);
void activation_backward(const Queue& queue, Activation kind, const Tensor& input, const Tensor& output_grad,
                         const Tensor& input_grad, const Tensor& bias_grad = {});
void gate_forward(const Queue& queue, const Gating& args, const Tensor& output);
void gate_backward(const Queue& queue, const Gating& args, const Tensor& output_grad,
                   const Submatrix& gate_grad, const Submatrix& value_grad);
void fp8_cast(const Queue& queue, const Tensor& input, const Fp8Codes& rounded);
void fp8_norm_forward(const Queue& queue, const NormForward& args, const Fp8Codes& rounded);
void fp8_activation_forward(const Queue& queue, Activation kind, const Tensor& input, const Tensor& output,
                            const Fp8Codes& rounded);
void fp8_activation_backward(const Queue& queue, Activation kind, const Tensor& input,
                             const Tensor& output_grad, const Tensor& input_grad, const Tensor& bias_grad,
                             const Fp8Codes& rounded);
void scaled_copy(const Queue& queue, const ScaledCopy& args);
void row_dots(const Queue& queue, const RowDots& args);
void sharded_norm_forward(const Queue& queue, const ShardedNorm& args, const Submatrix& output);
void sharded_norm_backward(const Queue& queue, const ShardedNorm& args, const Submatrix& output_grad,
                           const Tensor& projections, const Submatrix& input_grad, const Tensor& weight_grad);
void add_bias_and_residual(const Queue& queue, const Tensor& input, const Tensor& bias,
                           const Dropout& dropout, const Tensor& residual, const Tensor& output);
void rotary_forward(const Queue& queue, const Rotary& args);
void rotary_backward(const Queue& queue, const Rotary& args, const Tensor& qkv_grad,
                     const Tensor& query_weight_grad, const Tensor& key_weight_grad);
void cached_attention(const Queue& queue, const CachedAttention& args);
void shard_statistics(const Queue& queue, const CrossEntropy& args, const Tensor& statistics);
void sharded_cross_entropy(const Queue& queue, const CrossEntropy& args, const Tensor& all_statistics);
void attention_forward(const Queue& queue, const Attention& args);
// `may_split` is `KernelLimits::split_key_gradient`.
void attention_backward(const Queue& queue, const Attention& args, const Tensor& output_grad,
                        const Tensor& qkv_grad, bool may_split = false);
void cross_entropy(const Queue& queue, const CrossEntropy& args);
void add_sum(const Queue& queue, const Tensor& values, const Tensor& totals);
// Sums the rows of `terms`, each a [output.rows, width] matrix, into `width` columns of `output`.
void sum_into_columns(const Queue& queue, const Tensor& terms, const Tensor& output, int64_t first_column);

// Returns whether attention can use tensor cores. If so, it does whenever its tensors are 16-byte aligned.
bool attention_suits_mma(const Gpu& gpu, DType precision, const AttentionShape& shape);

// A kernel that rounds to FP8 keeps so many maxima at the end of the workspace.
inline constexpr int kMaxima = 512;
inline constexpr int64_t kMaximaBytes = kMaxima * sizeof(int32_t);

// The workspace of each operation that takes one.
int64_t embedding_workspace_bytes(const KernelLimits& limits);
int64_t norm_workspace_bytes(const Gpu& gpu, const KernelLimits& limits);
int64_t rotary_workspace_bytes(const Gpu& gpu);
int64_t column_sum_workspace_bytes(const Gpu& gpu, const KernelLimits& limits);
int64_t attention_workspace_bytes(const Gpu& gpu, const KernelLimits& limits);
int64_t sum_workspace_bytes(const Gpu& gpu);

}  // namespace trainer::cuda
