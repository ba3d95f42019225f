// The operations that a back end provides. Calls are queued on the stream that the kernels were made for.
//
// Shapes use B samples of T tokens, N = B * T rows, and width C. Tensors have the training precision unless a
// type is given, and need only be aligned to their element. Arithmetic is fp32, rounded once on the way out.
// Parameter gradients are fp32 and are added to; every other output is overwritten. Outputs alias inputs only
// where a comment allows it. The same call gives the same bits, unless `KernelLimits::deterministic` is off.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <string>

#include "core/activation.h"
#include "core/immovable.h"
#include "core/random.h"
#include "core/tensor.h"

namespace trainer {

// The target of a position that is not in the loss.
inline constexpr int32_t kUnscored = -1;

// Over an [N, C] tensor, row b * T + t and column c is element t * C + c of sample `samples[b]`.
struct Dropout {
  DropoutMask mask;  // Off by default; `samples` may then be left out.
  Tensor samples;    // int64 [B]: global sample numbers.
  // If the tensor is a slice of the N rows, `length` is T and the slice starts at row `first_row`.
  int64_t length = 0;
  int64_t first_row = 0;
  // If samples lie end to end, row n is token `places[n]` (int32 [N]) of sample `samples[n]` (int64 [N]). For
  // attention, B is then 1, each sample starts at a multiple of `DropoutMask::kGroupSize`, and `length` is
  // the length that a sample would be padded to.
  Tensor places;
  // If the tensor is a slice of the C columns, `width` is C and the slice starts at column `first_column`.
  // Both are multiples of the slice's width.
  int64_t width = 0;
  int64_t first_column = 0;

  int64_t rows_per_sample(const Tensor& tensor) const {
    return length > 0 || samples.empty() ? length : tensor.rows / samples.size();
  }
};

// Query head h reads key/value head h / (heads / kv_heads).
struct AttentionShape {
  int64_t batch = 0;
  int64_t length = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;  // At most kMaxHeadSize.

  static constexpr int64_t kMaxHeadSize = 256;

  int64_t qkv_width() const { return (heads + 2 * kv_heads) * head_size; }
  bool operator==(const AttentionShape&) const = default;
};

// How a query's dot products with the keys become scores.
struct AttentionScores {
  float scale = 0;     // 0 stands for 1 / sqrt(head_size).
  float softcap = 0;   // Unless this is 0, a scaled score s counts as softcap * tanh(s / softcap).
  int64_t window = 0;  // Unless this is 0, a query sees at most so many keys, its own included.

  float scale_for(int64_t head_size) const {
    return scale > 0 ? scale : 1 / std::sqrt(static_cast<float>(head_size));
  }
  bool operator==(const AttentionScores&) const = default;
};

// Bounds on the calls to come, from which a back end sizes its workspace and prepares its plans.
struct KernelLimits {
  DType precision = DType::kF32;
  int64_t max_rows = 0;
  int64_t max_width = 0;  // The widest input of a norm or an activation, or the widest bias gradient.
  // The shape of attention calls. They may be shorter unless `plainly_causal` is set.
  AttentionShape attention;
  bool attention_dropout = false;  // Whether any attention call may use dropout.
  bool deterministic = true;
  bool plainly_causal = true;       // Whether attention is over whole samples, without documents or lengths.
  bool bias_grad_epilogue = false;  // Whether a GPU sums a bias gradient inside the weight gradient's matmul.
  AttentionScores scores;
  bool also_unwindowed = false;  // Whether some calls leave out the window that `scores` has.
  // Unless this is 0, cuDNN takes the forward pass of packed documents of up to so many tokens.
  int64_t longest_packed = 0;
  // Whether a GPU that would be underfilled gives each query head blocks of its own for the keys' gradient.
  bool split_key_gradient = false;
  // Unless this is empty, a GPU times cuBLASLt's algorithms, and keeps its choices in this folder.
  std::string matmul_choices;

  bool operator==(const KernelLimits&) const = default;
};

// output = dropout(token_table[token - first_token] + position_table[position]). A token outside the table
// stands for zeros. Positions are those of core/positions.h.
struct EmbeddingForward {
  Tensor tokens;          // int32 [B, T]
  Tensor token_table;     // [V, C]
  Tensor position_table;  // [at least the longest document, C], optional
  Dropout dropout;
  Tensor output;           // [N, C]
  Tensor document_starts;  // int32 [N], optional
  int64_t first_token = 0;
  int64_t first_row = 0;  // The output may be a slice of the N rows, which then starts here.
};

struct EmbeddingBackward {
  Tensor tokens;         // int32 [B, T]
  Tensor rows_by_token;  // int32 [N]: row numbers, stably sorted by token, so that no sum needs atomics.
  Tensor output_grad;    // [N, C]
  Dropout dropout;
  Tensor token_table_grad;     // fp32 [V, C], optional
  Tensor position_table_grad;  // fp32 [at least the longest document, C], optional
  Tensor document_starts;      // int32 [N], optional
  int64_t first_token = 0;
  int64_t first_row = 0;  // The output's gradient may be a slice of the N rows, which then starts here.
};

// RMSNorm is a layer norm that takes the mean to be 0.
enum class NormKind : uint8_t { kLayer, kRms };

// sum = input + dropout(branch); output = norm(sum), of the sum as rounded. With no branch, sum is input.
struct NormForward {
  Tensor input;   // [N, C]
  Tensor branch;  // [N, C], optional
  Dropout dropout;
  Tensor weight;  // [C]
  Tensor bias;    // [C], optional
  float epsilon = 0;
  Tensor sum;     // [N, C], given with `branch`, which it may alias
  Tensor output;  // [N, C]
  Tensor stats;   // fp32 [N, 2]: mean and 1 / sqrt(variance + epsilon)
  NormKind kind = NormKind::kLayer;
  float gain_offset = 0;  // The gain is the weight plus this.
};

// input_grad = residual_grad + the gradient through the norm
struct NormBackward {
  Tensor output_grad;    // [N, C]
  Tensor input;          // [N, C]: what was normalised
  Tensor stats;          // fp32 [N, 2]
  Tensor weight;         // [C]
  Tensor residual_grad;  // [N, C], optional
  Tensor input_grad;     // [N, C]; may alias `residual_grad` or `output_grad`
  Tensor weight_grad;    // fp32 [C], optional
  Tensor bias_grad;      // fp32 [C], optional
  NormKind kind = NormKind::kLayer;
  float gain_offset = 0;  // The gain is the weight plus this.
};

// output = input * weight^T + bias + residual
struct LinearForward {
  Tensor input;     // [N, in]
  Tensor weight;    // [out, in]
  Tensor bias;      // [out], optional
  Tensor residual;  // [N, out], optional
  Tensor output;    // [N, out]
  // [N, out], optional: `Activation::kGelu` of the output, before or after its rounding. It takes no
  // residual.
  Tensor gelu;
};

// input_grad = output_grad * weight; weight_grad += output_grad^T * input; bias_grad as in `bias_backward`
struct LinearBackward {
  Tensor output_grad;  // [N, out]
  Tensor input;        // [N, in]
  Tensor weight;       // [out, in]
  Tensor input_grad;   // [N, in], optional; only it reads `weight`
  Tensor weight_grad;  // fp32 [out, in], optional; only it reads `input`
  Tensor bias_grad;    // fp32 [out], optional; given only with `weight_grad`
  // [N, in], optional: the input is `Activation::kGelu` of this, and `input_grad` is the gradient of this.
  Tensor gelu_input;
};

// Some adjacent columns of a matrix. A tensor converts to all of its columns.
struct Submatrix {
  Submatrix(const Tensor& tensor = {}) : whole(tensor), cols(tensor.cols) {}
  Submatrix(const Tensor& tensor, int64_t first, int64_t count)
      : whole(tensor), first_column(first), cols(count) {
    ensure(first >= 0 && first + count <= tensor.cols, "some columns lie outside their matrix");
  }

  int64_t rows() const { return whole.rows; }
  int64_t size() const { return rows() * cols; }
  int64_t bytes() const { return size() * size_of(whole.dtype); }
  // The address of the first element. Rows lie `whole.cols` elements apart.
  void* data() const { return static_cast<std::byte*>(whole.data) + first_column * size_of(whole.dtype); }

  Tensor whole;
  int64_t first_column = 0;
  int64_t cols = 0;
};

// output = scale * left * right + addend_scale * addend, where a factor may be stored as its transpose.
struct Matmul {
  float scale = 1;
  Submatrix left;
  bool left_transposed = false;
  Submatrix right;
  bool right_transposed = false;
  float addend_scale = 1;
  Tensor addend;             // This is optional, and needs an output that is a whole tensor.
  Submatrix output;          // Without an addend, it may be fp32.
  bool accumulates = false;  // Whether the result is added to the output. There is no addend in that case.
};

// output = activation(gates) * values, for a gated kind of activation.
struct Gating {
  Activation kind = Activation::kSwiGlu;
  Submatrix gates;
  Submatrix values;
};

// output = scale * input, or output += scale * input. The two may be the same columns.
struct ScaledCopy {
  Submatrix input;
  Submatrix output;
  float scale = 1;
  bool accumulates = false;
};

// sums[n] = the sum over columns c of left[n, c] * right[n, c] * weight[c]
struct RowDots {
  Submatrix left;
  Submatrix right;
  Tensor weight;  // [C], optional
  Tensor sums;    // fp32 [N]
};

// An RMSNorm of rows whose columns are spread over tensor-parallel ranks, given the sums over all of them.
struct ShardedNorm {
  Submatrix input;
  Tensor weight;      // [C]
  Tensor squares;     // fp32 [N]: the whole row's sum of squares
  int64_t width = 0;  // The whole row's number of columns.
  float epsilon = 0;
};

// Element i of the output is `nf4_value(code i) * scales[i / group]` (core/nf4.h).
struct Dequantize {
  Tensor codes;       // uint8: two codes in a byte, the earlier one in the high half
  Tensor scales;      // fp32
  int64_t group = 0;  // It divides kNf4Block.
  Tensor output;
};

// Rotary positions, in place, on the query and key heads. With P frequencies, elements i and i + P of a head
// are turned by position * frequencies[i], and those from 2P on stay as they are. With the weights, each of
// those heads first goes through an RMSNorm.
struct Rotary {
  AttentionShape shape;
  std::span<const double> frequencies;  // At most head_size / 2, in radians; host memory, read in the call
  Tensor qkv;                           // [N, qkv_width]; backward does not read it
  Tensor document_starts;               // int32 [N], optional
  int64_t first_position = 0;           // Added to each position.
  Tensor query_weight;                  // [head_size], optional; QK-norm's other fields are given with it
  Tensor key_weight;                    // [head_size]
  float epsilon = 0;
  Tensor unnormalized;    // [N, (heads + kv_heads) * head_size]: those heads as they came, kept for backward
  float gain_offset = 0;  // QK-norm's gain is its weight plus this.
  float magnitude = 1;    // It multiplies the elements that are turned.
};

// Causal, unless one of `document_starts` and `lengths` gives the queries other keys (core/positions.h).
// Dropout applies to the probabilities, which are numbered by `attention_element`.
struct Attention {
  AttentionShape shape;
  Tensor qkv;  // [N, qkv_width]: each row holds its query heads, then its key heads, then its value heads
  Dropout dropout;
  Tensor output;           // [N, heads * head_size]; forward writes it and backward reads it
  Tensor log_sum_exp;      // fp32 [B * heads, T], of the scaled scores, in natural logarithms
  Tensor document_starts;  // int32 [N], optional
  Tensor lengths;          // int32 [B], optional
  int64_t first_head = 0;  // Added to the head's number in `attention_element`.
  AttentionScores scores;  // A window does not go with `lengths`.
};

// Causal attention for the next T tokens of one sample, whose keys and values first join the cache.
// The limits' attention shape has these heads, and a length of at least past + T.
struct CachedAttention {
  AttentionShape shape;
  Tensor qkv;        // [T, qkv_width]
  Tensor cache;      // [at least past + T, 2 * kv_heads * head_size]: key heads, then value heads
  int64_t past = 0;  // The number of rows that the cache holds already.
  Tensor output;     // [T, heads * head_size]
  AttentionScores scores;
};

// losses = -log softmax(logits)[target], and 0 where the target is kUnscored. Padding columns take no part.
// With `gradient_scale`, the logits are replaced by scale * the loss's gradient, and by 0 in padding and in
// rows that are not in the loss.
struct CrossEntropy {
  Tensor logits;            // [rows, padded V]
  int64_t vocab_size = 0;   // The columns that are not padding; in a shard of the vocabulary, possibly none.
  Tensor targets;           // int32 [rows]
  Tensor gradient_scale;    // fp32 [1], optional
  Tensor losses;            // fp32 [rows]
  float softcap = 0;        // Unless 0, each logit x counts as softcap * tanh(x / softcap).
  int64_t first_token = 0;  // The id of column 0, in a shard.
  Tensor row_weights;       // fp32 [rows], optional; each multiplies its row's gradient, but not its loss
};

// What a shard of the vocabulary knows of a row: its largest logit, the sum of exp(logit - largest), and the
// target's logit or 0. Without a column or a target, they are the lowest float, 0 and 0.
inline constexpr int kShardStatistics = 3;

class DeltaRuleKernels;
class ExpertKernels;
class Fp8Kernels;
class HeadKernels;
class SpeechKernels;

class Kernels : public Immovable {
 public:
  // One line on the implementations chosen, with the reason for any fallback.
  virtual std::string describe() const = 0;
  virtual HeadKernels& head() = 0;
  virtual SpeechKernels& speech() = 0;
  virtual DeltaRuleKernels& delta_rule() = 0;
  virtual ExpertKernels& experts() = 0;
  virtual Fp8Kernels& fp8() = 0;

  virtual void embedding_forward(const EmbeddingForward& args) = 0;
  virtual void embedding_backward(const EmbeddingBackward& args) = 0;
  virtual void norm_forward(const NormForward& args) = 0;
  virtual void norm_backward(const NormBackward& args) = 0;
  virtual void linear_forward(const LinearForward& args) = 0;
  virtual void linear_backward(const LinearBackward& args) = 0;
  virtual void matmul(const Matmul& args) = 0;
  virtual void dequantize(const Dequantize& args) = 0;
  // bias_grad (fp32 [C]) += the column sums of output_grad ([N, C])
  virtual void bias_backward(const Tensor& output_grad, const Tensor& bias_grad) = 0;
  // These two take the activations that have no gate.
  virtual void activation_forward(Activation kind, const Tensor& input, const Tensor& output) = 0;
  // The gradients may alias. The optional bias_grad += the column sums of input_grad.
  virtual void activation_backward(Activation kind, const Tensor& input, const Tensor& output_grad,
                                   const Tensor& input_grad, const Tensor& bias_grad) = 0;
  virtual void gate_forward(const Gating& args, const Tensor& output) = 0;
  // `value_grad` may alias `output_grad`.
  virtual void gate_backward(const Gating& args, const Tensor& output_grad, const Submatrix& gate_grad,
                             const Submatrix& value_grad) = 0;
  virtual void scaled_copy(const ScaledCopy& args) = 0;
  virtual void row_dots(const RowDots& args) = 0;
  virtual void sharded_norm_forward(const ShardedNorm& args, const Submatrix& output) = 0;
  // `projections` (fp32 [N]) holds the whole row's `row_dots` of the output's gradient, the input and the
  // weight. `weight_grad` (fp32 [C]) is optional.
  virtual void sharded_norm_backward(const ShardedNorm& args, const Submatrix& output_grad,
                                     const Tensor& projections, const Submatrix& input_grad,
                                     const Tensor& weight_grad) = 0;
  // output = dropout(input + bias) + residual; output may alias input, or without a bias the residual.
  // Without the optional bias ([C]) and residual, it is its own backward.
  virtual void add_bias_and_residual(const Tensor& input, const Tensor& bias, const Dropout& dropout,
                                     const Tensor& residual, const Tensor& output) = 0;
  virtual void rotary_forward(const Rotary& args) = 0;
  // Changes qkv_grad in place. The gradients of QK-norm's weights (fp32 [head_size]) are optional.
  virtual void rotary_backward(const Rotary& args, const Tensor& qkv_grad, const Tensor& query_weight_grad,
                               const Tensor& key_weight_grad) = 0;
  virtual void attention_forward(const Attention& args) = 0;
  virtual void attention_backward(const Attention& args, const Tensor& output_grad,
                                  const Tensor& qkv_grad) = 0;
  virtual void cached_attention(const CachedAttention& args) = 0;
  virtual void cross_entropy(const CrossEntropy& args) = 0;
  // With a sharded vocabulary, `shard_statistics` writes only `statistics` (fp32 [rows, 3]).
  // `sharded_cross_entropy` then takes those of every shard (fp32 [shards * rows, 3]), and gives the whole
  // losses and this shard's gradient.
  virtual void shard_statistics(const CrossEntropy& args, const Tensor& statistics) = 0;
  virtual void sharded_cross_entropy(const CrossEntropy& args, const Tensor& all_statistics) = 0;

  // Cuts fp32 `values` into as many equal runs as there are `totals` (fp64), and adds each run's sum to its
  // total. Infinities and NaNs carry through.
  virtual void add_sum(const Tensor& values, const Tensor& totals) = 0;
};

// The rows of a gated activation's input hold the gates, and then the values.
inline Gating halves_of(Activation kind, const Tensor& both) {
  return {kind, {both, 0, both.cols / 2}, {both, both.cols / 2, both.cols / 2}};
}

// These two take any kind of activation. A gated one takes [N, 2F] to [N, F], and the others keep the shape.
inline void apply_activation(Kernels& kernels, Activation kind, const Tensor& input, const Tensor& output) {
  if (!is_gated(kind)) return kernels.activation_forward(kind, input, output);
  kernels.gate_forward(halves_of(kind, input), output);
}

// The optional `bias_grad` gains the column sums of `input_grad`.
inline void differentiate_activation(Kernels& kernels, Activation kind, const Tensor& input,
                                     const Tensor& output_grad, const Tensor& input_grad,
                                     const Tensor& bias_grad) {
  if (!is_gated(kind)) return kernels.activation_backward(kind, input, output_grad, input_grad, bias_grad);
  const Gating grads = halves_of(kind, input_grad);
  kernels.gate_backward(halves_of(kind, input), output_grad, grads.gates, grads.values);
  if (!bias_grad.empty()) kernels.bias_backward(input_grad, bias_grad);
}

}  // namespace trainer
