// The least bytes and operations of each kernel.
#include <algorithm>
#include <utility>

#include "core/cost/counting_device.h"
#include "core/delta_rule.h"
#include "core/expert_kernels.h"
#include "core/fp8.h"
#include "core/head_kernels.h"
#include "core/speech_kernels.h"

namespace trainer {
namespace {

// A tensor that is read and written is listed twice.
int64_t bytes_of(const auto&... tensors) { return (tensors.bytes() + ...); }

// The cost of a pass that runs `matmuls` matmuls over the scores, of which the model itself asks for
// `model_matmuls`. The causal mask and the window cut their work, but documents are not counted.
Cost attention_cost(std::string_view kernel, const Attention& args, int64_t bytes, int64_t matmuls,
                    int64_t model_matmuls) {
  const AttentionShape& shape = args.shape;
  const int64_t per_score = 2 * shape.batch * shape.heads * shape.head_size;
  const int64_t reach = args.scores.window > 0 ? std::min(args.scores.window, shape.length) : shape.length;
  const int64_t unmasked = per_score * shape.length * reach;
  return {kernel, bytes, matmuls * (unmasked - (args.lengths.empty() ? per_score * reach * reach / 2 : 0)),
          model_matmuls * unmasked};
}

int64_t turned_bytes(const Rotary& args, DType dtype) {
  const AttentionShape& shape = args.shape;
  return shape.batch * shape.length * (shape.heads + shape.kv_heads) * shape.head_size * size_of(dtype);
}

int64_t logit_bytes(const CrossEntropy& args) {
  return (args.gradient_scale.empty() ? 1 : 2) * args.logits.bytes();
}

class CountingHeadKernels final : public HeadKernels {
 public:
  explicit CountingHeadKernels(const CostSink& sink) : sink_(sink) {}

  void preference(const Preference& args) override {
    sink_({"preference",
           bytes_of(args.row_losses, args.bounds, args.reference, args.losses, args.row_weights)});
  }
  void distillation_statistics(const Distillation& args, const Tensor& /*statistics*/) override {
    sink_({"distillation_statistics", bytes_of(args.student, args.teacher)});
  }
  void distillation(const Distillation& args, const Tensor& all_statistics) override {
    sink_({"distillation", args.gradient_scale.empty() ? all_statistics.bytes()
                                                       : bytes_of(args.student, args.teacher, args.student)});
  }
  void draw_tokens(const TokenDraw& args) override {
    sink_({"draw_tokens", bytes_of(args.logits, args.seen, args.scores)});
  }

 private:
  const CostSink& sink_;
};

class CountingSpeechKernels final : public SpeechKernels {
 public:
  explicit CountingSpeechKernels(const CostSink& sink) : sink_(sink) {}

  void unfold(const Unfold& args) override { sink_({"unfold", bytes_of(args.features, args.output)}); }
  void ctc(const Ctc& args) override {
    sink_({"ctc", (args.gradient_scale.empty() ? 1 : 2) * args.logits.bytes()});
  }

 private:
  const CostSink& sink_;
};

class CountingDeltaRuleKernels final : public DeltaRuleKernels {
 public:
  explicit CountingDeltaRuleKernels(const CostSink& sink) : sink_(sink) {}

  void convolution_forward(const CausalConvolution& args, const Tensor& output) override {
    sink_({"convolution_forward", bytes_of(args.input, output)});
  }
  void convolution_backward(const CausalConvolution& args, const Tensor& output_grad,
                            const Submatrix& input_grad, const Tensor& /*weight_grad*/) override {
    sink_({"convolution_backward", bytes_of(args.input, output_grad, input_grad)});
  }
  // Token by token, the state would take part in three matmuls.
  void forward(const DeltaRule& args, const Tensor& output) override {
    sink_({"delta_rule_forward", bytes_of(args.qkv, args.gates, output), operations(args.shape, 3, 2, 2),
           operations(args.shape, 3, 0, 0)});
  }
  void backward(const DeltaRule& args, const DeltaRuleGradients& grads) override {
    sink_({"delta_rule_backward", bytes_of(args.qkv, args.gates, grads.output, grads.qkv, grads.gates),
           operations(args.shape, 8, 6, 5), operations(args.shape, 6, 0, 0)});
  }

 private:
  // Counts so many matmuls with the state, with a chunk's keys and with a chunk's values.
  static int64_t operations(const DeltaRuleShape& shape, int64_t states, int64_t keys, int64_t values) {
    return 2 * shape.batch * shape.length * shape.value_heads *
           (states * shape.key_size * shape.value_size +
            kDeltaChunk * (keys * shape.key_size + values * shape.value_size));
  }

  const CostSink& sink_;
};

class CountingExpertKernels final : public ExpertKernels {
 public:
  explicit CountingExpertKernels(const CostSink& sink) : sink_(sink) {}

  void route(const Routing& args) override { routing(bytes_of(args.logits, args.choices, args.weights)); }
  void sort(const Routing& args, const SortedRows& sorted) override {
    routing(bytes_of(args.choices, args.weights, sorted.tokens, sorted.weights, sorted.places));
  }
  void count_choices(const SortedRows& /*sorted*/, const Sequences& sequences) override {
    routing(sequences.counts.bytes());
  }
  void router_losses(const Routing& args, const Sequences& /*sequences*/, const Tensor& losses) override {
    routing(bytes_of(args.logits, losses));
  }
  void route_backward(const Routing& args, const RouterGradients& grads) override {
    routing(bytes_of(args.logits, args.choices, args.weights, grads.places, grads.weights, grads.logits));
  }

  void grouped_matmul(const GroupedMatmul& args) override {
    const int64_t weight_passes = args.writes == GroupedMatmul::Writes::kWeight ? 2 : 1;
    sink_({"grouped_matmul", bytes_of(args.input, args.output) + weight_passes * args.weight.bytes(),
           2 * args.input.size() * args.output.cols});
  }
  void swiglu_forward(const WeightedSwiGlu& args, const Tensor& output) override {
    sink_({"activation_forward", bytes_of(args.expanded, output)});
  }
  void swiglu_backward(const WeightedSwiGlu& args, const Tensor& output_grad, const Tensor& expanded_grad,
                       const Tensor& /*weights_grad*/) override {
    sink_({"activation_backward", bytes_of(args.expanded, output_grad, output_grad, expanded_grad)});
  }
  void combine(const Tensor& rows, const Tensor& /*places*/, const Tensor& addend,
               const Tensor& output) override {
    sink_({"combine", bytes_of(rows, addend, output)});
  }

 private:
  void routing(int64_t bytes) const { sink_({"routing", bytes}); }

  const CostSink& sink_;
};

class CountingFp8Kernels final : public Fp8Kernels {
 public:
  CountingFp8Kernels(Kernels& plain, const CostSink& sink) : Fp8Kernels(plain), sink_(sink) {}

  // The input is read once for its largest magnitude, and again to be rounded.
  void cast(const Tensor& input, const Fp8Codes& rounded) override {
    sink_({"fp8_cast", bytes_of(input, input, rounded.codes, rounded.transposed)});
  }
  void norm_forward(const NormForward& args, const Fp8Codes& rounded) override {
    sink_({"norm_forward",
           bytes_of(args.branch, args.sum) + fused_bytes(args.input.bytes(), args.output, rounded)});
  }
  void apply_activation(Activation /*kind*/, const Tensor& input, const Tensor& output,
                        const Fp8Codes& rounded) override {
    sink_({"activation_forward", fused_bytes(input.bytes(), output, rounded)});
  }
  void differentiate_activation(Activation kind, const Tensor& input, const Tensor& output_grad,
                                const Tensor& input_grad, const Tensor& bias_grad,
                                const Fp8Codes& rounded) override {
    sink_({"activation_backward", fused_bytes(bytes_of(input, output_grad), input_grad, rounded)});
    if (is_gated(kind) && !bias_grad.empty()) sink_({"bias_backward", input_grad.bytes()});
  }
  void matmul(const Fp8Matmul& args) override {
    sink_({.kernel = "fp8_matmul",
           .bytes = bytes_of(args.left.codes, args.right.codes, args.addend, args.output),
           .operations = 2 * args.output.size() * args.left.codes.cols,
           .is_fp8 = true});
  }

 private:
  // The second pass reads the inputs again, or else the values that the first one wrote.
  static int64_t fused_bytes(int64_t inputs, const Tensor& values, const Fp8Codes& rounded) {
    return inputs + (rounded.replaces_values ? inputs : 2 * values.bytes()) +
           bytes_of(rounded.codes, rounded.transposed);
  }

  const CostSink& sink_;
};

class CountingKernels final : public Kernels {
 public:
  explicit CountingKernels(CostSink sink) : sink_(std::move(sink)) {}

  std::string describe() const override { return "counting only"; }
  HeadKernels& head() override { return head_; }
  SpeechKernels& speech() override { return speech_; }
  DeltaRuleKernels& delta_rule() override { return delta_rule_; }
  ExpertKernels& experts() override { return experts_; }
  Fp8Kernels& fp8() override { return fp8_; }

  void embedding_forward(const EmbeddingForward& args) override {
    add("embedding_forward", 2 * args.output.bytes());
  }
  // Each table's gradient needs a pass. How many of its rows change depends on the tokens.
  void embedding_backward(const EmbeddingBackward& args) override {
    const int64_t passes =
        (args.token_table_grad.empty() ? 0 : 1) + (args.position_table_grad.empty() ? 0 : 1);
    add("embedding_backward", passes * args.output_grad.bytes());
  }
  void norm_forward(const NormForward& args) override {
    add("norm_forward", bytes_of(args.input, args.branch, args.sum, args.output));
  }
  void norm_backward(const NormBackward& args) override {
    add("norm_backward", bytes_of(args.output_grad, args.input, args.residual_grad, args.input_grad));
  }
  void linear_forward(const LinearForward& args) override {
    add("linear_forward", bytes_of(args.input, args.weight, args.residual, args.output, args.gelu),
        2 * args.input.rows * args.weight.size());
  }
  void linear_backward(const LinearBackward& args) override {
    int64_t bytes = 0;
    if (!args.input_grad.empty())
      bytes += bytes_of(args.output_grad, args.weight, args.gelu_input, args.input_grad);
    if (!args.weight_grad.empty())
      bytes += bytes_of(args.output_grad, args.input, args.weight_grad, args.weight_grad);
    add("linear_backward", bytes,
        2 * (args.input_grad.size() * args.output_grad.cols +
             args.output_grad.rows * args.weight_grad.size()));
  }
  void matmul(const Matmul& args) override {
    add("matrix_product",
        bytes_of(args.left, args.right, args.addend) + (args.accumulates ? 2 : 1) * args.output.bytes(),
        2 * args.left.size() * args.output.cols);
  }
  void dequantize(const Dequantize& args) override {
    add("dequantize", bytes_of(args.codes, args.scales, args.output));
  }
  void bias_backward(const Tensor& output_grad, const Tensor& /*bias_grad*/) override {
    add("bias_backward", output_grad.bytes());
  }
  void activation_forward(Activation /*kind*/, const Tensor& input, const Tensor& output) override {
    add("activation_forward", bytes_of(input, output));
  }
  void activation_backward(Activation /*kind*/, const Tensor& input, const Tensor& output_grad,
                           const Tensor& input_grad, const Tensor& /*bias_grad*/) override {
    add("activation_backward", bytes_of(input, output_grad, input_grad));
  }
  // Plans list a gated activation in the same rows as the others.
  void gate_forward(const Gating& args, const Tensor& output) override {
    add("activation_forward", bytes_of(args.gates, args.values, output));
  }
  void gate_backward(const Gating& args, const Tensor& output_grad, const Submatrix& gate_grad,
                     const Submatrix& value_grad) override {
    add("activation_backward", bytes_of(args.gates, args.values, output_grad, gate_grad, value_grad));
  }
  void scaled_copy(const ScaledCopy& args) override {
    add("scaled_copy", (args.accumulates ? 3 : 2) * args.output.bytes());
  }
  // Without a weight, a norm is summing the squares of one tensor.
  void row_dots(const RowDots& args) override {
    add("row_dots", (args.weight.empty() ? 1 : 2) * args.left.bytes());
  }
  void sharded_norm_forward(const ShardedNorm& args, const Submatrix& output) override {
    add("sharded_norm_forward", bytes_of(args.input, output));
  }
  void sharded_norm_backward(const ShardedNorm& args, const Submatrix& output_grad,
                             const Tensor& /*projections*/, const Submatrix& input_grad,
                             const Tensor& /*weight_grad*/) override {
    add("sharded_norm_backward", bytes_of(args.input, output_grad, input_grad));
  }
  void add_bias_and_residual(const Tensor& input, const Tensor& /*bias*/, const Dropout& /*dropout*/,
                             const Tensor& residual, const Tensor& output) override {
    add("add_bias_and_residual", bytes_of(input, residual, output));
  }
  void rotary_forward(const Rotary& args) override {
    add("rotary_forward", 2 * turned_bytes(args, args.qkv.dtype) + args.unnormalized.bytes());
  }
  void rotary_backward(const Rotary& args, const Tensor& qkv_grad, const Tensor& /*query_weight_grad*/,
                       const Tensor& /*key_weight_grad*/) override {
    add("rotary_backward", 2 * turned_bytes(args, qkv_grad.dtype) + args.unnormalized.bytes());
  }
  void attention_forward(const Attention& args) override {
    sink_(attention_cost("attention_forward", args, bytes_of(args.qkv, args.output), 2, 2));
  }
  // The scores are not kept, so one matmul forms them again.
  void attention_backward(const Attention& args, const Tensor& output_grad, const Tensor& qkv_grad) override {
    sink_(attention_cost("attention_backward", args, bytes_of(args.qkv, args.output, output_grad, qkv_grad),
                         5, 4));
  }
  void cached_attention(const CachedAttention& args) override {
    add("cached_attention", args.cache.slice_rows(0, args.past + args.shape.length).bytes());
  }
  void cross_entropy(const CrossEntropy& args) override { add("cross_entropy", logit_bytes(args)); }
  void shard_statistics(const CrossEntropy& args, const Tensor& /*statistics*/) override {
    add("shard_statistics", args.logits.bytes());
  }
  void sharded_cross_entropy(const CrossEntropy& args, const Tensor& /*all_statistics*/) override {
    add("sharded_cross_entropy", logit_bytes(args));
  }
  void add_sum(const Tensor& values, const Tensor& /*totals*/) override { add("add_sum", values.bytes()); }

 private:
  void add(std::string_view kernel, int64_t bytes, int64_t operations = 0) const {
    sink_({kernel, bytes, operations});
  }

  CostSink sink_;
  CountingHeadKernels head_{sink_};
  CountingSpeechKernels speech_{sink_};
  CountingDeltaRuleKernels delta_rule_{sink_};
  CountingExpertKernels experts_{sink_};
  CountingFp8Kernels fp8_{*this, sink_};
};

}  // namespace

std::unique_ptr<Kernels> make_counting_kernels(CostSink sink) {
  return std::make_unique<CountingKernels>(std::move(sink));
}

std::vector<Cost> count_costs(const std::function<void(Kernels&)>& work) {
  std::vector<Cost> costs;
  CountingKernels kernels([&](const Cost& cost) { costs.push_back(cost); });
  work(kernels);
  return costs;
}

}  // namespace trainer
