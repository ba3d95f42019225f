#include "trainer/selftest/timing.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/delta_rule.h"
#include "core/expert_kernels.h"
#include "core/fp8.h"
#include "core/head_kernels.h"
#include "core/nf4.h"
#include "core/update/kernels.h"
#include "trainer/selftest/timer.h"

namespace trainer::selftest {
namespace {

constexpr int64_t kLength = 1024;
constexpr int64_t kHeads = 12;
constexpr int64_t kWidth = 768;
constexpr int64_t kHidden = 4 * kWidth;
constexpr int64_t kVocabSize = 50257;
constexpr int64_t kPaddedVocabSize = 50304;
constexpr int64_t kParameters = 124475904;
constexpr int64_t kMaxBatch = 64;
constexpr std::string_view kRatesOnly = "peak";

class KernelTimer : Timer {
 public:
  KernelTimer(Device& device, const std::string& filter, const std::function<void(const Timing&)>& observe)
      : Timer(device, filter, observe),
        batch_(std::clamp<int64_t>(device.info().useful_tokens / kLength, 1, kMaxBatch)),
        rows_(batch_ * kLength),
        head_rows_(std::clamp<int64_t>(device.info().head_chunk_tokens, 1, rows_)) {}

  void run() {
    harness_.prepare(limits_without_attention(precision_, rows_, kHidden));
    measure_rates(rows_, kHidden);
    if (filter_ == kRatesOnly) return;
    for (const auto group :
         {&KernelTimer::embedding, &KernelTimer::norm, &KernelTimer::activations, &KernelTimer::rotary,
          &KernelTimer::columns, &KernelTimer::delta_rule, &KernelTimer::experts, &KernelTimer::loss,
          &KernelTimer::update, &KernelTimer::linear_layers, &KernelTimer::fp8, &KernelTimer::attention,
          &KernelTimer::wide_heads, &KernelTimer::packed_attention}) {
      (this->*group)();
      buffers_.clear();
    }
  }

 private:
  Tensor activation(int64_t width) { return random(precision_, rows_, width); }
  Dropout dropout() { return {DropoutMask(0.1, {}), random(DType::kI64, batch_, 1, 1e6, 1e7)}; }

  void embedding() {
    // Log-uniform ids have the frequencies of Zipf's law, as text does.
    Matrix ids = random_matrix(0, rows_, 1, 1 / std::sqrt(12.0), 0.5);
    for (double& id : ids.values) id = std::floor(std::pow(kVocabSize, id)) - 1;
    const Tensor tokens = filled(ids, DType::kI32, batch_, kLength);
    const Tensor output = activation(kWidth);
    const EmbeddingForward forward{tokens,
                                   random(precision_, kPaddedVocabSize, kWidth),
                                   random(precision_, kLength, kWidth),
                                   {},
                                   output};
    time("embedding_forward", [&](Kernels& kernels) { kernels.embedding_forward(forward); });
    const EmbeddingBackward backward{
        tokens, filled(stable_order(ids), DType::kI32, rows_), output,
        {},     random(DType::kF32, kPaddedVocabSize, kWidth), random(DType::kF32, kLength, kWidth)};
    time("embedding_backward", [&](Kernels& kernels) { kernels.embedding_backward(backward); });
  }

  void norm() {
    NormForward forward{.input = activation(kWidth),
                        .weight = random(precision_, kWidth),
                        .bias = random(precision_, kWidth),
                        .epsilon = 1e-5F,
                        .output = activation(kWidth),
                        .stats = random(DType::kF32, rows_, 2)};
    const Work run_forward = [&](Kernels& kernels) { kernels.norm_forward(forward); };
    time("norm_forward", run_forward);
    forward.branch = activation(kWidth);
    forward.sum = activation(kWidth);
    time("norm_forward branch", run_forward);
    forward.dropout = dropout();
    time("norm_forward branch dropout", run_forward);
    NormBackward backward{forward.branch,
                          forward.sum,
                          forward.stats,
                          forward.weight,
                          forward.input,
                          forward.output,
                          random(DType::kF32, kWidth),
                          random(DType::kF32, kWidth)};
    time("norm_backward residual", [&](Kernels& kernels) { kernels.norm_backward(backward); });
    forward.dropout = {};
    forward.bias = backward.bias_grad = {};
    forward.kind = backward.kind = NormKind::kRms;
    time("norm_forward rms branch", run_forward);
    time("norm_backward rms residual", [&](Kernels& kernels) { kernels.norm_backward(backward); });
  }

  void activations() {
    const Tensor input = activation(kHidden);
    const Tensor output = activation(kHidden);
    const Tensor bias_grad = random(DType::kF32, kHidden);
    const auto both_passes = [&](const std::string& name, Activation kind, int64_t width,
                                 const Tensor& sums) {
      const Tensor result = activation(width);
      time(name + "_forward", [&](Kernels& kernels) { kernels.activation_forward(kind, input, result); });
      time(name + (sums.empty() ? "_backward" : "_backward bias"),
           [&](Kernels& kernels) { kernels.activation_backward(kind, input, result, output, sums); });
    };
    both_passes("gelu", Activation::kGelu, kHidden, bias_grad);
    both_passes("relu2", Activation::kReluSquared, kHidden, {});
    both_passes("gelu_erf", Activation::kGeluErf, kHidden, bias_grad);
    const auto gated = [&](const std::string& name, Activation kind) {
      constexpr int64_t kHalf = kHidden / 2;
      const Gating args{kind, {input, 0, kHalf}, {input, kHalf, kHalf}};
      const Tensor result = activation(kHalf);
      time(name + "_forward", [&](Kernels& kernels) { kernels.gate_forward(args, result); });
      time(name + "_backward", [&](Kernels& kernels) {
        kernels.gate_backward(args, result, {output, 0, kHalf}, {output, kHalf, kHalf});
      });
    };
    gated("swiglu", Activation::kSwiGlu);
    gated("geglu", Activation::kGeGlu);
    for (const int64_t width : {kWidth, 3 * kWidth}) {
      const Tensor grad = input.reshape(rows_, width);
      time(fmt::format("bias_backward C={}", width),
           [&](Kernels& kernels) { kernels.bias_backward(grad, bias_grad.slice(0, width)); });
    }
    const Dropout mask = dropout();
    const Tensor narrow = input.reshape(rows_, kWidth);
    time("dropout", [&](Kernels& kernels) {
      kernels.add_bias_and_residual(narrow, {}, mask, {}, output.reshape(rows_, kWidth));
    });
  }

  void rotary() {
    const AttentionShape shape{batch_, kLength, kHeads, kHeads, kWidth / kHeads};
    const Matrix frequencies = random_matrix(0, shape.head_size / 2, 1, 0.2, 0.5);
    Rotary args{shape, frequencies.values, activation(shape.qkv_width())};
    time("rotary_forward", [&](Kernels& kernels) { kernels.rotary_forward(args); });
    args.query_weight = args.key_weight = random(precision_, shape.head_size);
    args.epsilon = 1e-6F;
    args.unnormalized = activation(2 * kWidth);
    const Tensor query_grad = random(DType::kF32, shape.head_size);
    const Tensor key_grad = random(DType::kF32, shape.head_size);
    time("rotary_forward norm", [&](Kernels& kernels) { kernels.rotary_forward(args); });
    time("rotary_backward norm",
         [&](Kernels& kernels) { kernels.rotary_backward(args, args.qkv, query_grad, key_grad); });
  }

  void columns() {
    const Submatrix input(activation(3 * kWidth), kWidth, kWidth);
    const Tensor output = activation(kWidth);
    const Tensor output_grad = activation(kWidth);
    const Tensor weight_grad = random(DType::kF32, kWidth);
    const ShardedNorm norm{input, random(precision_, kWidth), random(DType::kF32, rows_, 1, 1, kWidth),
                           kWidth, 1e-6F};
    time("scaled_copy", [&](Kernels& kernels) { kernels.scaled_copy({input, output}); });
    time("row_dots", [&](Kernels& kernels) { kernels.row_dots({input, input, {}, norm.squares}); });
    time("sharded_norm_forward", [&](Kernels& kernels) { kernels.sharded_norm_forward(norm, output); });
    time("sharded_norm_backward", [&](Kernels& kernels) {
      kernels.sharded_norm_backward(norm, output_grad, norm.squares, output, weight_grad);
    });
  }

  // The heads are those of Qwen3.5's smaller models.
  void delta_rule() {
    const DeltaRuleShape shape{std::min<int64_t>(batch_, 8), kLength, 16, 16, 128, 128};
    const int64_t rows = shape.batch * kLength;
    const auto per_row = [&](int64_t width) { return random(precision_, rows, width); };
    const DeltaRule args{.shape = shape,
                         .qkv = per_row(shape.qkv_width()),
                         .gates = per_row(2 * shape.value_heads),
                         .a_log = random(precision_, shape.value_heads, 1, 1, -3),
                         .dt_bias = random(precision_, shape.value_heads),
                         .scratch = random(DType::kF32, delta_rule_scratch_size(shape, true))};
    const DeltaRuleGradients grads{per_row(shape.value_heads * shape.value_size), per_row(shape.qkv_width()),
                                   per_row(2 * shape.value_heads)};
    time("delta_rule_forward", [&](Kernels& kernels) { kernels.delta_rule().forward(args, grads.output); });
    time("delta_rule_backward", [&](Kernels& kernels) { kernels.delta_rule().backward(args, grads); });
    const CausalConvolution convolution{args.qkv, kLength, random(precision_, shape.qkv_width(), 4)};
    const Tensor output = per_row(shape.qkv_width());
    const Tensor weight_grad = random(DType::kF32, shape.qkv_width(), 4);
    time("convolution_forward",
         [&](Kernels& kernels) { kernels.delta_rule().convolution_forward(convolution, output); });
    time("convolution_backward", [&](Kernels& kernels) {
      kernels.delta_rule().convolution_backward(convolution, output, grads.qkv, weight_grad);
    });
  }

  // The experts are those of Qwen3-30B-A3B.
  void experts() {
    using enum GroupedMatmul::Writes;
    constexpr int64_t kExperts = 128;
    constexpr int64_t kTopK = 8;
    constexpr int64_t kStream = 2048;
    constexpr int64_t kExpertWidth = 768;
    const int64_t tokens = std::min<int64_t>(batch_, 8) * kLength;
    const int64_t rows = tokens * kTopK;
    const auto indices = [&](int64_t count, int64_t cols) {
      return filled(Matrix(1, 1), DType::kI32, count, cols);
    };
    const Routing routing{kExperts,
                          true,
                          random(DType::kF32, tokens, kExperts),
                          indices(tokens, kTopK),
                          random(DType::kF32, tokens, kTopK),
                          random(DType::kF32, tokens)};
    const SortedRows sorted{indices(kExperts + 1, 1), indices(rows, 1), random(DType::kF32, rows),
                            indices(tokens, kTopK)};
    const auto route_and_sort = [&](Kernels& kernels) {
      kernels.experts().route(routing);
      kernels.experts().sort(routing, sorted);
    };
    route_and_sort(harness_.kernels());
    time("routing", route_and_sort);

    const Tensor input = random(precision_, rows, kStream);
    const Tensor expanded = random(precision_, rows, 2 * kExpertWidth);
    for (const auto& [name, writes] : {std::pair{"forward", kOutput}, std::pair{"input_grad", kInput},
                                       std::pair{"weight_grad", kWeight}}) {
      const Tensor weight =
          random(writes == kWeight ? DType::kF32 : precision_, kExperts * expanded.cols, kStream, 0.02);
      const GroupedMatmul args{writes, sorted.starts, 0, input, weight, expanded};
      time(fmt::format("grouped_matmul {}", name),
           [&](Kernels& kernels) { kernels.experts().grouped_matmul(args); });
      buffers_.pop_back();
    }
    const Tensor activated = random(precision_, rows, kExpertWidth);
    time("weighted_swiglu",
         [&](Kernels& kernels) { kernels.experts().swiglu_forward({expanded, sorted.weights}, activated); });
    const Tensor output = random(precision_, tokens, kStream);
    time("combine", [&](Kernels& kernels) { kernels.experts().combine(input, sorted.places, {}, output); });
  }

  // The heads are those of Gemma's smaller models.
  void wide_heads() {
    const AttentionShape shape{batch_, kLength, 4, 1, AttentionShape::kMaxHeadSize};
    Attention args{shape,
                   activation(shape.qkv_width()),
                   {},
                   activation(shape.heads * shape.head_size),
                   random(DType::kF32, batch_ * shape.heads, kLength)};
    const Tensor output_grad = activation(args.output.cols);
    const Tensor qkv_grad = activation(shape.qkv_width());
    const auto both_passes = [&](const std::string& variant, const AttentionScores& scores,
                                 bool rules_cudnn_out) {
      args.scores = scores;
      harness_.prepare({.precision = precision_,
                        .max_rows = rows_,
                        .max_width = kHidden,
                        .attention = shape,
                        .attention_dropout = rules_cudnn_out,
                        .scores = scores});
      time("attention_forward D=256" + variant, [&](Kernels& kernels) { kernels.attention_forward(args); });
      time("attention_backward D=256" + variant,
           [&](Kernels& kernels) { kernels.attention_backward(args, output_grad, qkv_grad); });
    };
    both_passes("", {}, false);
    both_passes(" hand-written", {}, true);
    both_passes(" window", {.window = kLength / 4}, false);
    both_passes(" window hand-written", {.window = kLength / 4}, true);
    both_passes(" softcap", {.softcap = 50}, true);
  }

  void loss() {
    CrossEntropy args{.logits = random(precision_, head_rows_, kPaddedVocabSize),
                      .vocab_size = kVocabSize,
                      .targets = random(DType::kI32, head_rows_, 1, 1e4, 2e4),
                      .losses = random(DType::kF32, head_rows_)};
    const Work work = [&](Kernels& kernels) { kernels.cross_entropy(args); };
    time(fmt::format("cross_entropy N={}", head_rows_), work);
    args.gradient_scale = filled(Matrix(1, 1, 1), DType::kF32, 1);
    time(fmt::format("cross_entropy N={} gradient", head_rows_), work);
    const Tensor statistics = random(DType::kF32, head_rows_, kShardStatistics);
    time("shard_statistics", [&](Kernels& kernels) { kernels.shard_statistics(args, statistics); });
    time("sharded_cross_entropy gradient",
         [&](Kernels& kernels) { kernels.sharded_cross_entropy(args, statistics); });
    args.softcap = 30;
    time(fmt::format("cross_entropy N={} gradient softcap", head_rows_), work);
    other_uses_of_logits(args);
  }

  void other_uses_of_logits(const CrossEntropy& plain) {
    const Distillation mixed{.student = plain.logits,
                             .teacher = random(precision_, head_rows_, kPaddedVocabSize),
                             .targets = plain.targets,
                             .temperature = 2,
                             .alpha = 0.5,
                             .gradient_scale = plain.gradient_scale,
                             .losses = plain.losses,
                             .cross_entropies = random(DType::kF32, head_rows_),
                             .vocab_size = kVocabSize};
    const Tensor statistics = random(DType::kF32, head_rows_, kDistillationStatistics);
    time("distillation_statistics",
         [&](Kernels& kernels) { kernels.head().distillation_statistics(mixed, statistics); });
    time("distillation gradient", [&](Kernels& kernels) { kernels.head().distillation(mixed, statistics); });

    Matrix bounds(1, 3);
    bounds.values = {0, 1, static_cast<double>(head_rows_)};
    const Preference pair{.beta = 0.1,
                          .row_losses = plain.losses,
                          .bounds = filled(bounds, DType::kI32, 1, 3),
                          .reference = random(DType::kF64, 1, 2),
                          .losses = random(DType::kF32, 1),
                          .row_weights = mixed.cross_entropies};
    time("preference", [&](Kernels& kernels) { kernels.head().preference(pair); });

    const int64_t rows = std::min<int64_t>(head_rows_, 32);
    const TokenDraw draw{.logits = mixed.teacher.slice_rows(0, rows),
                         .vocab_size = kVocabSize,
                         .top_k = 50,
                         .uniforms = filled(Matrix(1, 1, 0.5), DType::kF64, rows),
                         .scores = random(DType::kF32, rows, kVocabSize),
                         .tokens = random(DType::kI32, rows)};
    time(fmt::format("draw_tokens N={}", rows), [&](Kernels& kernels) { kernels.head().draw_tokens(draw); });
  }

  void update() {
    std::vector<FlatTile> tiles;
    for (int64_t offset = 0; offset < kParameters; offset += FlatTile::kMaxCount) {
      tiles.push_back({offset, offset, offset, offset,
                       static_cast<int32_t>(std::min<int64_t>(FlatTile::kMaxCount, kParameters - offset)), 0,
                       1});
    }
    const UpdateTensor tensor{.rows = kParameters, .decay = 0.1F};
    const Tensor totals = filled(Matrix(1, 1, 1), DType::kF64, 2);
    const UpdatePass pass{
        .rule = AdamRule<false>{{}, {Average(0.9), Average(0.95), 1, 1, 1e-8F}},
        .inputs = {{.rate = 1e-3F, .clip_norm = 1},
                   totals,
                   totals.slice(1, 1),
                   records(host_tensor(&tensor, 1))},
        .tiles = records(host_tensor(tiles.data(), std::ssize(tiles))),
        .gradients = random(DType::kF32, kParameters),
        .weights = random(precision_, kParameters),
        .master_weights = precision_ == DType::kF32 ? Tensor{} : random(DType::kF32, kParameters),
        .state = {random(DType::kF32, kParameters), random(DType::kF32, kParameters, 1, 0.5, 1)},
        .partials = filled(Matrix(1, 1), DType::kF64, std::ssize(tiles))};
    UpdateKernels& updates = harness_.update_kernels();
    const int64_t bytes = pass.gradients.bytes();
    const Dequantize expansion{pass.gradients.as_bytes().slice(0, kParameters / 2),
                               pass.state[1].slice(0, kParameters / kNf4Block), kNf4Block,
                               random(precision_, kParameters)};
    time("dequantize", [&](Kernels& kernels) { kernels.dequantize(expansion); });
    time("add_sum", [&](Kernels& kernels) { kernels.add_sum(pass.gradients, totals.slice(0, 1)); });
    time("sum_squares", {.bytes = bytes},
         [&] { updates.sum_squares(pass.tiles, pass.gradients, pass.partials); });
    time("update adam", {.bytes = 7 * bytes + (pass.master_weights.empty() ? 0 : pass.weights.bytes())},
         [&] { updates.run_pass(pass); });
    time("convert", {.bytes = bytes + pass.weights.bytes()},
         [&] { updates.convert({pass.gradients, pass.weights}); });
  }

  void linear(const char* name, int64_t rows, int64_t in, int64_t out, bool bias) {
    const LinearForward forward{.input = random(precision_, rows, in),
                                .weight = random(precision_, out, in, 0.02),
                                .bias = bias ? random(precision_, out) : Tensor{},
                                .output = random(precision_, rows, out)};
    LinearBackward backward{forward.output, forward.input, forward.weight, random(precision_, rows, in),
                            random(DType::kF32, out, in)};
    const std::string shape = fmt::format("{} N={} in={} out={}", name, rows, in, out);
    time("linear_forward " + shape, [&](Kernels& kernels) { kernels.linear_forward(forward); });
    time("linear_backward " + shape, [&](Kernels& kernels) { kernels.linear_backward(backward); });
    if (std::max(in, out) == kHidden) {
      LinearForward with_gelu = forward;
      LinearBackward through_gelu = backward;
      with_gelu.gelu = random(precision_, rows, out);
      through_gelu.gelu_input = forward.input;
      if (out == kHidden)
        time(fmt::format("linear_forward {} with GELU", name),
             [&](Kernels& kernels) { kernels.linear_forward(with_gelu); });
      if (in == kHidden)
        time(fmt::format("linear_backward {} with GELU", name),
             [&](Kernels& kernels) { kernels.linear_backward(through_gelu); });
    }
    if (bias) {
      backward.bias_grad = random(DType::kF32, out);
      KernelLimits limits = limits_without_attention(precision_, rows_, kHidden);
      for (const bool epilogue : {false, true}) {
        limits.bias_grad_epilogue = epilogue;
        harness_.prepare(limits);
        time(fmt::format("linear_backward {} bias{}", name, epilogue ? " epilogue" : ""),
             [&](Kernels& kernels) { kernels.linear_backward(backward); });
      }
    }
    buffers_.clear();
  }

  void linear_layers() {
    linear("qkv", rows_, kWidth, 3 * kWidth, true);
    linear("projection", rows_, kWidth, kWidth, true);
    linear("up", rows_, kWidth, kHidden, true);
    linear("down", rows_, kHidden, kWidth, true);
    linear("head", head_rows_, kWidth, kPaddedVocabSize, false);
  }

  // The matmul is a square one of Llama 3 8B, in both precisions.
  void fp8() {
    constexpr int64_t kSide = 4096;
    if (precision_ != DType::kBF16 || !harness_.device().info().has_fp8) return;
    const int64_t rows = std::min<int64_t>(batch_, 16) * kLength;
    const auto bytes = [&](int64_t count, int64_t cols) {
      return filled(Matrix(1, 1), DType::kU8, count, cols);
    };
    const LinearForward plain{.input = random(precision_, rows, kSide),
                              .weight = random(precision_, kSide, kSide, 0.02),
                              .output = random(precision_, rows, kSide)};
    const auto codes = [&](int64_t count, int64_t cols) {
      return Fp8Codes{Fp8Format::kE4M3, bytes(count, cols), bytes(cols, count), random(DType::kF32, 1)};
    };
    const Fp8Codes input = codes(rows, kSide);
    const Fp8Codes weight = codes(kSide, kSide);
    harness_.kernels().fp8().cast(plain.input, input);
    harness_.kernels().fp8().cast(plain.weight, weight);
    time("fp8_cast both orders", [&](Kernels& kernels) { kernels.fp8().cast(plain.input, input); });
    time("fp8_matmul", [&](Kernels& kernels) {
      kernels.fp8().matmul({.left = input.matrix(), .right = weight.matrix(), .output = plain.output});
    });
    time("fp8_matmul's counterpart in bf16", [&](Kernels& kernels) { kernels.linear_forward(plain); });

    const NormForward norm{.input = plain.input,
                           .weight = random(precision_, kSide),
                           .output = plain.output,
                           .stats = random(DType::kF32, rows, 2)};
    const Tensor half = random(precision_, rows, kSide / 2);
    Fp8Codes wide = input;
    Fp8Codes narrow = codes(rows, kSide / 2);
    for (const bool replaces : {true, false}) {
      wide.replaces_values = narrow.replaces_values = replaces;
      const std::string variant = replaces ? "" : " with values";
      time("fp8_norm" + variant, [&](Kernels& kernels) { kernels.fp8().norm_forward(norm, wide); });
      time("fp8_swiglu_forward" + variant, [&](Kernels& kernels) {
        kernels.fp8().apply_activation(Activation::kSwiGlu, plain.input, half, narrow);
      });
      time("fp8_swiglu_backward" + variant, [&](Kernels& kernels) {
        kernels.fp8().differentiate_activation(Activation::kSwiGlu, plain.input, half, plain.output, {},
                                               wide);
      });
    }
  }

  void attention() {
    const AttentionShape shape{batch_, kLength, kHeads, kHeads, kWidth / kHeads};
    Attention args{shape,
                   activation(shape.qkv_width()),
                   {},
                   activation(kWidth),
                   random(DType::kF32, batch_ * kHeads, kLength)};
    const Tensor output_grad = activation(kWidth);
    const Tensor qkv_grad = activation(shape.qkv_width());
    const auto both_passes = [&](const std::string& variant, bool allow_dropout, bool deterministic) {
      harness_.prepare({precision_, rows_, kHidden, shape, allow_dropout, deterministic});
      time("attention_forward " + variant, [&](Kernels& kernels) { kernels.attention_forward(args); });
      time("attention_backward " + variant,
           [&](Kernels& kernels) { kernels.attention_backward(args, output_grad, qkv_grad); });
    };
    both_passes("deterministic", false, true);
    both_passes("nondeterministic", false, false);
    both_passes("hand-written", true, true);  // Allowing dropout rules cuDNN out.
    args.dropout = dropout();
    both_passes("dropout", true, true);

    // The roofline time of "four documents" is that of whole samples, which are four times the work.
    args.dropout = {};
    Matrix starts(kLength, 1);
    for (int64_t row = 0; row < kLength; ++row) starts[row] = static_cast<double>(row - row % (kLength / 4));
    args.document_starts = filled(starts, DType::kI32, rows_);
    both_passes("four documents", true, true);
    args.document_starts = {};
    args.lengths = filled(Matrix(1, 1, kLength), DType::kI32, batch_);
    both_passes("bidirectional", true, true);

    const CachedAttention next{{1, 1, kHeads, kHeads, shape.head_size},
                               args.qkv.slice_rows(0, 1),
                               random(precision_, kLength, 2 * kWidth),
                               kLength - 1,
                               args.output.slice_rows(0, 1)};
    time("cached_attention", [&](Kernels& kernels) { kernels.cached_attention(next); });
  }

  // This is one tensor-parallel rank of Llama 3 70B, on documents of 1,024 tokens. The roofline time is that
  // of one document of the whole length.
  void packed_attention() {
    if (harness_.device().info().kind != "cuda" || precision_ == DType::kF32) return;
    const AttentionShape shape{1, std::min<int64_t>(batch_, 8) * kLength, 8, 1, 128};
    Matrix starts(shape.length, 1);
    for (int64_t row = 0; row < shape.length; ++row) starts[row] = static_cast<double>(row - row % kLength);
    const Attention args{.shape = shape,
                         .qkv = random(precision_, shape.length, shape.qkv_width()),
                         .output = random(precision_, shape.length, shape.heads * shape.head_size),
                         .log_sum_exp = random(DType::kF32, shape.heads, shape.length),
                         .document_starts = filled(starts, DType::kI32, shape.length)};
    const Tensor qkv_grad = random(precision_, shape.length, shape.qkv_width());
    for (const bool switched : {false, true}) {
      harness_.prepare({.precision = precision_,
                        .max_rows = shape.length,
                        .max_width = kHidden,
                        .attention = shape,
                        .plainly_causal = false,
                        .longest_packed = switched ? kLength : 0,
                        .split_key_gradient = switched});
      // An older cuDNN leaves the documents to the hand-written kernel.
      if (!switched || harness_.kernels().describe().find("long documents") != std::string::npos) {
        time(switched ? "attention_forward packed, cuDNN" : "attention_forward packed",
             [&](Kernels& kernels) { kernels.attention_forward(args); });
      }
      time(switched ? "attention_backward packed, split keys" : "attention_backward packed",
           [&](Kernels& kernels) { kernels.attention_backward(args, args.output, qkv_grad); });
    }
  }

  int64_t batch_;
  int64_t rows_;
  int64_t head_rows_;
};

}  // namespace

void time_kernels(Device& device, const std::string& filter,
                  const std::function<void(const Timing&)>& observe) {
  KernelTimer(device, filter, observe).run();
}

}  // namespace trainer::selftest
