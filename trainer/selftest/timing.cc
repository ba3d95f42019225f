#include "trainer/selftest/timing.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/update/kernels.h"
#include "trainer/selftest/station.h"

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

using Work = std::function<void()>;

class Timer {
 public:
  Timer(Device& device, const std::function<void(const Timing&)>& observe)
      : station_(device),
        observe_(observe),
        precision_(device.info().preferred_precision),
        batch_(std::clamp<int64_t>(device.info().useful_tokens / kLength, 1, kMaxBatch)),
        rows_(batch_ * kLength),
        head_rows_(std::clamp<int64_t>(device.info().head_chunk_tokens, 1, rows_)) {}

  void run() {
    station_.prepare(limits_without_attention(precision_, rows_, kHidden));
    for (const auto group :
         {&Timer::copy, &Timer::embedding, &Timer::norm, &Timer::activations, &Timer::rotary, &Timer::loss,
          &Timer::update, &Timer::linear_layers, &Timer::attention}) {
      (this->*group)();
      buffers_.clear();
    }
  }

 private:
  Kernels& kernels() { return station_.kernels(); }

  // Repeats `values` over a new tensor.
  Tensor filled(const Matrix& values, DType dtype, int64_t rows, int64_t cols = 1) {
    buffers_.push_back(station_.device().allocate(rows * cols * size_of(dtype), MemoryKind::kDevice));
    const Tensor tensor = buffers_.back().view(dtype, rows, cols);
    station_.fill(tensor, encode(values, dtype));
    return tensor;
  }

  // Random, because a GPU draws less power on zeros, and so runs faster.
  Tensor random(DType dtype, int64_t rows, int64_t cols = 1, double deviation = 1, double mean = 0) {
    constexpr int64_t kPeriod = 100003;
    const Matrix values = random_matrix(buffers_.size(), std::min(rows * cols, kPeriod), 1, deviation, mean);
    return filled(values, dtype, rows, cols);
  }
  Tensor activation(int64_t width) { return random(precision_, rows_, width); }

  Tensor records(const Tensor& host) {
    const auto* first = static_cast<const std::byte*>(host.data);
    return buffers_.emplace_back(station_.upload(Bytes(first, first + host.bytes()))).bytes();
  }

  Dropout dropout() { return {DropoutMask(0.1, {}), random(DType::kI64, batch_, 1, 1e6, 1e7)}; }

  // The runs are queued back to back, so that the device never waits for a launch.
  double median_milliseconds(const Work& work) {
    constexpr size_t kRuns = 7;
    std::array<std::unique_ptr<Event>, kRuns + 1> marks;
    for (auto& mark : marks) mark = station_.device().create_event();
    work();
    for (const auto& mark : marks) {
      work();
      station_.stream().record(*mark);
    }
    station_.stream().synchronize();
    std::array<double, kRuns> times{};
    for (size_t i = 0; i < kRuns; ++i) times.at(i) = marks.at(i + 1)->milliseconds_since(*marks.at(i));
    std::ranges::sort(times);
    return times[kRuns / 2];
  }

  // `bytes` is the least that the operation must read and write.
  void memory_bound(const std::string& name, int64_t bytes, const Work& work) {
    const double milliseconds = median_milliseconds(work);
    const double speed = static_cast<double>(bytes) / milliseconds / 1e6;
    if (copy_speed_ == 0) copy_speed_ = speed;
    observe_({name, milliseconds,
              fmt::format("{:.0f} GB/s, {:.0f}% of a copy", speed, 100 * speed / copy_speed_)});
  }

  void compute_bound(const std::string& name, int64_t flops, const Work& work) {
    const double milliseconds = median_milliseconds(work);
    observe_(
        {name, milliseconds, fmt::format("{:.4g} TFLOP/s", static_cast<double>(flops) / milliseconds / 1e9)});
  }

  void copy() {
    const Tensor from = activation(kHidden);
    const Tensor to = activation(kHidden);
    memory_bound(fmt::format("copy {} N={} C={}", name_of(precision_), rows_, kHidden), 2 * from.bytes(),
                 [&] { station_.stream().copy(from, to); });
  }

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
    memory_bound("embedding_forward", 2 * output.bytes(), [&] { kernels().embedding_forward(forward); });
    const EmbeddingBackward backward{
        tokens, filled(stable_order(ids), DType::kI32, rows_), output,
        {},     random(DType::kF32, kPaddedVocabSize, kWidth), random(DType::kF32, kLength, kWidth)};
    memory_bound("embedding_backward", 2 * output.bytes(), [&] { kernels().embedding_backward(backward); });
  }

  void norm() {
    NormForward forward{.input = activation(kWidth),
                        .weight = random(precision_, kWidth),
                        .bias = random(precision_, kWidth),
                        .epsilon = 1e-5F,
                        .output = activation(kWidth),
                        .stats = random(DType::kF32, rows_, 2)};
    const int64_t bytes = forward.input.bytes();
    const Work run_forward = [&] { kernels().norm_forward(forward); };
    memory_bound("norm_forward", 2 * bytes, run_forward);
    forward.branch = activation(kWidth);
    forward.sum = activation(kWidth);
    memory_bound("norm_forward branch", 4 * bytes, run_forward);
    forward.dropout = dropout();
    memory_bound("norm_forward branch dropout", 4 * bytes, run_forward);
    NormBackward backward{forward.branch,
                          forward.sum,
                          forward.stats,
                          forward.weight,
                          forward.input,
                          forward.output,
                          random(DType::kF32, kWidth),
                          random(DType::kF32, kWidth)};
    memory_bound("norm_backward residual", 4 * bytes, [&] { kernels().norm_backward(backward); });
    forward.dropout = {};
    forward.bias = backward.bias_grad = {};
    forward.kind = backward.kind = NormKind::kRms;
    memory_bound("norm_forward rms branch", 4 * bytes, run_forward);
    memory_bound("norm_backward rms residual", 4 * bytes, [&] { kernels().norm_backward(backward); });
  }

  void activations() {
    const Tensor input = activation(kHidden);
    const Tensor output = activation(kHidden);
    const Tensor bias_grad = random(DType::kF32, kHidden);
    const auto both_passes = [&](const std::string& name, Activation kind, int64_t width,
                                 const Tensor& sums) {
      const Tensor result = activation(width);
      memory_bound(name + "_forward", input.bytes() + result.bytes(),
                   [&] { kernels().activation_forward(kind, input, result); });
      memory_bound(name + (sums.empty() ? "_backward" : "_backward bias"), 2 * input.bytes() + result.bytes(),
                   [&] { kernels().activation_backward(kind, input, result, output, sums); });
    };
    both_passes("gelu", Activation::kGelu, kHidden, bias_grad);
    both_passes("relu2", Activation::kReluSquared, kHidden, {});
    both_passes("swiglu", Activation::kSwiGlu, kHidden / 2, {});
    for (const int64_t width : {kWidth, 3 * kWidth}) {
      const Tensor grad = input.reshape(rows_, width);
      memory_bound(fmt::format("bias_backward C={}", width), grad.bytes(),
                   [&] { kernels().bias_backward(grad, bias_grad.slice(0, width)); });
    }
    const Dropout mask = dropout();
    const Tensor narrow = input.reshape(rows_, kWidth);
    memory_bound("dropout", 2 * narrow.bytes(), [&] {
      kernels().add_bias_and_residual(narrow, {}, mask, {}, output.reshape(rows_, kWidth));
    });
  }

  void rotary() {
    const AttentionShape shape{batch_, kLength, kHeads, kHeads, kWidth / kHeads};
    const Matrix frequencies = random_matrix(0, shape.head_size / 2, 1, 0.2, 0.5);
    Rotary args{shape, frequencies.values, activation(shape.qkv_width())};
    const int64_t bytes = args.qkv.bytes() / 3 * 2;
    memory_bound("rotary_forward", 2 * bytes, [&] { kernels().rotary_forward(args); });
    args.query_weight = args.key_weight = random(precision_, shape.head_size);
    args.epsilon = 1e-6F;
    args.unnormalized = activation(2 * kWidth);
    const Tensor query_grad = random(DType::kF32, shape.head_size);
    const Tensor key_grad = random(DType::kF32, shape.head_size);
    memory_bound("rotary_forward norm", 3 * bytes, [&] { kernels().rotary_forward(args); });
    memory_bound("rotary_backward norm", 3 * bytes,
                 [&] { kernels().rotary_backward(args, args.qkv, query_grad, key_grad); });
  }

  void loss() {
    CrossEntropy args{.logits = random(precision_, head_rows_, kPaddedVocabSize),
                      .vocab_size = kVocabSize,
                      .targets = random(DType::kI32, head_rows_, 1, 1e4, 2e4),
                      .losses = random(DType::kF32, head_rows_)};
    const Work work = [&] { kernels().cross_entropy(args); };
    memory_bound(fmt::format("cross_entropy N={}", head_rows_), args.logits.bytes(), work);
    args.gradient_scale = filled(Matrix(1, 1, 1), DType::kF32, 1);
    memory_bound(fmt::format("cross_entropy N={} gradient", head_rows_), 2 * args.logits.bytes(), work);
    const Tensor statistics = random(DType::kF32, head_rows_, kShardStatistics);
    memory_bound("shard_statistics", args.logits.bytes(),
                 [&] { kernels().shard_statistics(args, statistics); });
    memory_bound("sharded_cross_entropy gradient", 2 * args.logits.bytes(),
                 [&] { kernels().sharded_cross_entropy(args, statistics); });
    args.softcap = 30;
    memory_bound(fmt::format("cross_entropy N={} gradient softcap", head_rows_), 2 * args.logits.bytes(),
                 work);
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
    UpdateKernels& updates = station_.update_kernels();
    const int64_t bytes = pass.gradients.bytes();
    memory_bound("add_sum", bytes, [&] { kernels().add_sum(pass.gradients, totals.slice(0, 1)); });
    memory_bound("sum_squares", bytes,
                 [&] { updates.sum_squares(pass.tiles, pass.gradients, pass.partials); });
    memory_bound("update adam", 7 * bytes + (pass.master_weights.empty() ? 0 : pass.weights.bytes()),
                 [&] { updates.run_pass(pass); });
    memory_bound("convert", bytes + pass.weights.bytes(),
                 [&] { updates.convert({pass.gradients, pass.weights}); });
  }

  void linear(const char* name, int64_t rows, int64_t in, int64_t out, bool bias) {
    const LinearForward forward{.input = random(precision_, rows, in),
                                .weight = random(precision_, out, in, 0.02),
                                .bias = bias ? random(precision_, out) : Tensor{},
                                .output = random(precision_, rows, out)};
    const LinearBackward backward{forward.output, forward.input, forward.weight, random(precision_, rows, in),
                                  random(DType::kF32, out, in)};
    const int64_t flops = 2 * rows * in * out;
    const std::string shape = fmt::format("{} N={} in={} out={}", name, rows, in, out);
    compute_bound("linear_forward " + shape, flops, [&] { kernels().linear_forward(forward); });
    compute_bound("linear_backward " + shape, 2 * flops, [&] { kernels().linear_backward(backward); });
    buffers_.clear();
  }

  void linear_layers() {
    linear("qkv", rows_, kWidth, 3 * kWidth, true);
    linear("projection", rows_, kWidth, kWidth, true);
    linear("up", rows_, kWidth, kHidden, true);
    linear("down", rows_, kHidden, kWidth, true);
    linear("head", head_rows_, kWidth, kPaddedVocabSize, false);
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
    const int64_t product_flops = rows_ * kLength * kWidth;  // The causal half of one product.
    const auto both_passes = [&](const std::string& variant, bool allow_dropout, bool deterministic) {
      station_.prepare({precision_, rows_, kHidden, shape, allow_dropout, deterministic});
      compute_bound("attention_forward " + variant, 2 * product_flops,
                    [&] { kernels().attention_forward(args); });
      compute_bound("attention_backward " + variant, 5 * product_flops,
                    [&] { kernels().attention_backward(args, output_grad, qkv_grad); });
    };
    both_passes("deterministic", false, true);
    both_passes("nondeterministic", false, false);
    both_passes("hand-written", true, true);  // Allowing dropout rules cuDNN out.
    args.dropout = dropout();
    both_passes("dropout", true, true);

    // Both rates count the work of causal attention, of which these do a quarter and twice as much.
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
    memory_bound("cached_attention", next.cache.bytes(), [&] { kernels().cached_attention(next); });
  }

  Station station_;
  const std::function<void(const Timing&)>& observe_;
  DType precision_;
  int64_t batch_;
  int64_t rows_;
  int64_t head_rows_;
  double copy_speed_ = 0;  // GB/s
  std::vector<Buffer> buffers_;
};

}  // namespace

void time_kernels(Device& device, const std::function<void(const Timing&)>& observe) {
  Timer(device, observe).run();
}

}  // namespace trainer::selftest
