// The whole speech model, on the reference kernels in fp64.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <deque>

#include "trainer/selftest/matrix.h"
#include "trainer/selftest/reference_kernels.h"
#include "trainer/speech/speech_model.h"

namespace trainer {
namespace {

using selftest::Matrix;
using selftest::random_matrix;

constexpr int64_t kSamples = 4;
constexpr SpeechBounds kBounds{.frames = 13, .labels = 4, .mel_bins = 5};

// Three utterances, with a repeat and an empty target among them, and a filler.
class Bench {
 public:
  Bench(int64_t length, const ModelOptions& options, const SpecAugment& augment) : length_(length) {
    const ModelSpec spec{.arch = "speech",
                         .num_layers = 2,
                         .hidden_size = 8,
                         .num_attention_heads = 2,
                         .ffn_hidden_size = 12,
                         .vocab_size = 4,
                         .tie_embeddings = false,
                         .front_end = {kBounds.mel_bins, 3, 2}};
    ModelOptions all = options;
    all.precision = DType::kF64;
    all.micro_batch_size = kSamples;
    all.seq_length = length;
    model = build_speech_model(spec, all, kBounds, augment);
    for (const SegmentSpec& segment : model.table.segments()) {
      const int64_t size = segment.size;
      weights.segments.push_back(hold(random_matrix(size, size, 1, 0.5)));
      gradients.segments.push_back(hold(Matrix(size, 1)));
      ignored_gradients_.segments.push_back(hold(Matrix(size, 1)));
    }
    const auto batch = lay_out<SpeechBatch>(batch_.payload, kSamples, kBounds);
    fill(batch_.positions, {40, 41, 42, 43});
    fill(batch.frame_starts, {0, 13, 19, 24, 24});
    fill(batch.lengths, {7, 3, 3, 0});
    fill(batch.target_lengths, {4, 2, 0, 0});
    fill(batch.targets, {1, 1, 0, 2, 2, 0});
    fill(batch.weights, {0.25, 0.5, 1, 1});
    store(random_matrix(1, batch.features.rows, batch.features.cols), batch.features);
  }

  // Of each sample.
  Matrix losses(bool with_gradients = false) {
    const BatchShape shape{kSamples, length_};
    const Tensor results = bytes(model.blocks.back()->needs(shape).result_bytes);
    const Tensor grad = boundary();
    const Tensor update = host_tensor(&update_, 1);
    std::vector<BlockCall> calls;
    calls.reserve(model.blocks.size());
    for (const auto& block : model.blocks) {
      calls.push_back({.kernels = kernels_,
                       .mode = RunMode::kTrain,
                       .shape = shape,
                       .batch = batch_,
                       .mask = model.mask_of(batch_.payload, shape),
                       .weights = weights,
                       .gradients = with_gradients ? gradients : ignored_gradients_,
                       .input = calls.empty() ? Tensor{} : calls.back().output,
                       .output = boundary(),
                       .saved = bytes(block->needs(shape).saved_bytes),
                       .scratch = bytes(block->needs(shape).scratch_bytes),
                       .grad = grad,
                       .loss_sum = hold(Matrix(1, 1)),
                       .gradient_scale = hold(Matrix(1, 1, 1)),
                       .update = update,
                       .results = results});
      block->forward(calls.back());
    }
    // In training the head takes the loss in its backward pass, so that pass always runs.
    for (size_t i = calls.size(); i-- > (with_gradients ? 0 : calls.size() - 1);)
      model.blocks[i]->backward(calls[i]);
    return selftest::load(lay_out<SpeechResults>(results, kSamples, length_).losses);
  }

  Model model;
  SegmentViews weights;
  SegmentViews gradients;

 private:
  static void fill(const Tensor& tensor, std::vector<double> values) {
    Matrix matrix(tensor.rows, tensor.cols);
    values.resize(matrix.size());
    matrix.values = std::move(values);
    store(matrix, tensor);
  }
  Tensor hold(Matrix values) {
    Matrix& held = memory_.emplace_back(std::move(values));
    return host_tensor(held.values.data(), held.size()).reshape(held.rows, held.cols);
  }
  Tensor bytes(int64_t count) { return hold(Matrix(count / 8 + 1, 1, NAN)).as_bytes(); }
  Tensor boundary() { return hold(Matrix(kSamples * length_, model.width, NAN)); }

  int64_t length_;
  int64_t update_ = 1;
  SegmentViews ignored_gradients_;
  selftest::ReferenceKernels kernels_;
  std::deque<Matrix> memory_;
  BatchGeometry geometry_{.micro_size = kSamples,
                          .payload_bytes = layout_bytes<SpeechBatch>(kSamples, kBounds)};
  MicroBatch batch_ = lay_out<MicroBatch>(bytes(geometry_.micro_batch_bytes()), geometry_);
};

constexpr SpecAugment kMasks{9, 1, 1, 2, 1, 3, 1};

// Losses are stored in fp32, which bounds the accuracy.
TEST_CASE("the gradient of every tensor of a speech model matches finite differences") {
  constexpr double kStep = 1e-3;
  Bench bench(
      8,
      {.dropout = 0.2, .attention_dropout = 0.2, .recompute = GENERATE(Recompute::kNone, Recompute::kFull)},
      kMasks);
  bench.losses(/*with_gradients=*/true);
  uint64_t seed = 0;
  for (const Parameter& parameter : bench.model.table.parameters()) {
    const Tensor weight = bench.weights[parameter.storage];
    const Matrix start = selftest::load(weight);
    const Matrix direction = random_matrix(++seed, weight.rows, weight.cols);
    const auto loss_at = [&](double step) {
      for (int64_t i = 0; i < start.size(); ++i) weight.as<double>()[i] = start[i] + step * direction[i];
      const Matrix losses = bench.losses();
      return losses[0] + losses[1] + losses[2] + losses[3];
    };
    const double measured = (loss_at(kStep) - loss_at(-kStep)) / (2 * kStep);
    store(start, weight);
    double slope = 0;
    for (int64_t i = 0; i < start.size(); ++i)
      slope += direction[i] * bench.gradients[parameter.storage].as<double>()[i];
    CAPTURE(parameter.name, slope, measured);
    CHECK(std::abs(measured - slope) < 5e-4 + 1e-3 * std::abs(slope));
  }
}

TEST_CASE("padding changes no sample's loss, with SpecAugment and dropout too") {
  const Matrix tight = Bench(7, {.dropout = 0.2}, kMasks).losses();
  CHECK(Bench(30, {.dropout = 0.2}, kMasks).losses().values == tight.values);
  CHECK(Bench(7, {.dropout = 0.2}, {}).losses()[0] != tight[0]);
  CHECK(tight[3] == 0);
}

}  // namespace
}  // namespace trainer
