// The operations that a back end provides. Calls are queued on the stream that the kernels were made for.
//
// Shapes use B samples of T tokens, N = B * T rows, and width C. Tensors have the training precision unless a
// type is given, and need only be aligned to their element. Arithmetic is fp32, rounded once on the way out.
// Parameter gradients are fp32 and are added to; every other output is overwritten. Outputs alias inputs only
// where a comment allows it. The same call gives the same bits, unless `KernelLimits::deterministic` is off.
#pragma once

#include <cstdint>
#include <string>

#include "core/adam_rule.h"
#include "core/immovable.h"
#include "core/random.h"
#include "core/tensor.h"

namespace trainer {

// The target of a position that adds nothing to the loss.
inline constexpr int32_t kUnscored = -1;

// Over an [N, C] tensor, row b * T + t and column c is element t * C + c of sample `samples[b]`.
struct Dropout {
  DropoutMask mask;  // Off by default; `samples` may then be left out.
  Tensor samples;    // int64 [B]: global sample numbers.
};

// Causal attention scaled by 1 / sqrt(head_size). Query head h reads key/value head h / (heads / kv_heads).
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

// Bounds on the calls to come, from which a back end sizes its workspace and prepares its plans.
struct KernelLimits {
  DType precision = DType::kF32;
  int64_t max_rows = 0;
  int64_t max_width = 0;           // Of a tensor given to a norm, an activation or `bias_backward`.
  AttentionShape attention;        // The one shape that attention is called with.
  bool attention_dropout = false;  // Whether any attention call may use dropout.
  bool deterministic = true;
};

// output = dropout(token_table[tokens] + position_table[t])
struct EmbeddingForward {
  Tensor tokens;          // int32 [B, T]
  Tensor token_table;     // [V, C]
  Tensor position_table;  // [at least T, C]
  Dropout dropout;
  Tensor output;  // [N, C]
};

struct EmbeddingBackward {
  Tensor tokens;         // int32 [B, T]
  Tensor rows_by_token;  // int32 [N]: row numbers, stably sorted by token, so that no sum needs atomics.
  Tensor output_grad;    // [N, C]
  Dropout dropout;
  Tensor token_table_grad;     // fp32 [V, C]
  Tensor position_table_grad;  // fp32 [at least T, C]
};

// sum = input + dropout(branch); output = layer_norm(sum), of the sum as rounded. With no branch, sum is
// input.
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
};

// input_grad = residual_grad + the gradient through the norm
struct NormBackward {
  Tensor output_grad;    // [N, C]
  Tensor input;          // [N, C]: what was normalised
  Tensor stats;          // fp32 [N, 2]
  Tensor weight;         // [C]
  Tensor residual_grad;  // [N, C], optional
  Tensor input_grad;     // [N, C]; may alias `residual_grad` or `output_grad`
  Tensor weight_grad;    // fp32 [C]
  Tensor bias_grad;      // fp32 [C], optional
};

// output = input * weight^T + bias + residual
struct LinearForward {
  Tensor input;     // [N, in]
  Tensor weight;    // [out, in]
  Tensor bias;      // [out], optional
  Tensor residual;  // [N, out], optional
  Tensor output;    // [N, out]
};

// input_grad = output_grad * weight; weight_grad += output_grad^T * input
struct LinearBackward {
  Tensor output_grad;  // [N, out]
  Tensor input;        // [N, in]
  Tensor weight;       // [out, in]
  Tensor input_grad;   // [N, in]
  Tensor weight_grad;  // fp32 [out, in]
};

// Dropout applies to the probabilities, which are numbered by `attention_element`.
struct Attention {
  AttentionShape shape;
  Tensor qkv;  // [N, qkv_width]: each row holds its query heads, then its key heads, then its value heads
  Dropout dropout;
  Tensor output;       // [N, heads * head_size]; written by forward and read by backward, like the next
  Tensor log_sum_exp;  // fp32 [B * heads, T], of the scaled scores, in natural logarithms
};

// losses = -log softmax(logits)[target], and 0 where the target is kUnscored. Padding columns take no part.
// With `gradient_scale`, the logits are replaced by scale * (softmax - one_hot), and 0 in unscored rows and
// padding.
struct CrossEntropy {
  Tensor logits;  // [rows, padded V]
  int64_t vocab_size = 0;
  Tensor targets;         // int32 [rows]
  Tensor gradient_scale;  // fp32 [1], optional
  Tensor losses;          // fp32 [rows]
};

// One pass that unscales, clips, applies `adam_update` and casts. It changes nothing unless
// `is_finite(totals)`.
struct AdamUpdate {
  Tensor step;            // bytes: one AdamStep
  Tensor totals;          // fp64 [2]: one StepTotals
  Tensor tiles;           // bytes: UpdateTile records; elements outside them are left alone
  Tensor gradients;       // fp32, flat like the four below
  Tensor master_weights;  // fp32
  Tensor first_moment;    // fp32
  Tensor second_moment;   // fp32
  Tensor weights;         // 16-bit; left out in fp32, where the master weights serve
};

class Kernels : public Immovable {
 public:
  // One line on the implementations chosen, with the reason for any fallback.
  virtual std::string describe() const = 0;

  virtual void embedding_forward(const EmbeddingForward& args) = 0;
  virtual void embedding_backward(const EmbeddingBackward& args) = 0;
  virtual void norm_forward(const NormForward& args) = 0;
  virtual void norm_backward(const NormBackward& args) = 0;
  virtual void linear_forward(const LinearForward& args) = 0;
  virtual void linear_backward(const LinearBackward& args) = 0;
  // bias_grad (fp32 [C]) += the column sums of output_grad ([N, C])
  virtual void bias_backward(const Tensor& output_grad, const Tensor& bias_grad) = 0;
  virtual void gelu_forward(const Tensor& input, const Tensor& output) = 0;
  // grad *= gelu'(input), in place; the optional bias_grad (fp32 [C]) += the column sums of the result
  virtual void gelu_backward(const Tensor& input, const Tensor& grad, const Tensor& bias_grad) = 0;
  // output = dropout(input) + the optional residual; output may alias input. It is its own backward.
  virtual void dropout(const Tensor& input, const Dropout& dropout, const Tensor& residual,
                       const Tensor& output) = 0;
  virtual void attention_forward(const Attention& args) = 0;
  virtual void attention_backward(const Attention& args, const Tensor& output_grad,
                                  const Tensor& qkv_grad) = 0;
  virtual void cross_entropy(const CrossEntropy& args) = 0;

  // total (fp64 [1]) += the sum, or the sum of squares, of fp32 values. Infinities and NaNs carry through.
  virtual void add_sum(const Tensor& values, const Tensor& total) = 0;
  virtual void add_sum_of_squares(const Tensor& values, const Tensor& total) = 0;
  virtual void adam_update(const AdamUpdate& args) = 0;

  // Element i of the fp32 output = mean + deviation * element i of `random_normals(key, subject, ...)`.
  virtual void fill_normal(const Tensor& output, float mean, float deviation, const RandomKey& key,
                           uint64_t subject) = 0;
  // Rounds fp32 values to the training precision.
  virtual void cast(const Tensor& input, const Tensor& output) = 0;
};

}  // namespace trainer
