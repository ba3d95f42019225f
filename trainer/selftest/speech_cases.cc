// Cases for the unfolding of features and for CTC.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/speech_kernels.h"
#include "trainer/selftest/cases.h"

namespace trainer::selftest {
namespace {

struct UnfoldShape {
  int64_t batch;
  int64_t length;
  int64_t bins;
  int64_t kernel;
  int64_t stride;
  Tier tier = Tier::kSmall;
};

constexpr auto kUnfoldShapes = std::to_array<UnfoldShape>({
    {1, 1, 1, 1, 1},
    {5, 9, 13, 7, 2},
    {2, 6, 8, 3, 4},
    {3, 5, 8, 5, 3, Tier::kShifted},
    {6, 500, 80, 7, 3, Tier::kLarge},
});

struct CtcShape {
  int64_t batch;
  int64_t length;
  int64_t labels;  // At most half the length, so that every target fits.
  int64_t classes;
  int64_t padded;
  Tier tier = Tier::kSmall;
};

constexpr auto kCtcShapes = std::to_array<CtcShape>({
    {1, 2, 1, 2, 2},
    {6, 13, 6, 3, 8},  // Mostly repeats.
    {3, 42, 20, 45, 48},
    {5, 9, 3, 7, 8, Tier::kShifted},
    {3, 1500, 600, 29, 32, Tier::kLarge},  // More states than a block has threads.
    {4, 100, 30, 9998, 10000, Tier::kLarge},
});

// Sample 0 gets all of `most`, sample 3 is an empty filler, and the others lie in between.
int64_t share_of(int64_t most, int64_t sample) {
  return sample == 3 ? 0 : std::max<int64_t>(1, most - most * sample / 6);
}

void unfold(KernelCheck& check, const UnfoldShape& shape, Variant variant) {
  Matrix starts(shape.batch + 1, 1);
  for (int64_t sample = 0; sample < shape.batch; ++sample) {
    starts[sample + 1] = starts[sample] + static_cast<double>(share_of(shape.length * shape.stride, sample));
  }
  const bool masked = variant.has("masked");
  const SpecAugment augment{0x123456789abcdef, 5, 2, static_cast<int>(ceil_div(shape.bins, 3)), 3, 20, 0.3};
  const Tensor& features =
      check.input(check.random(static_cast<int64_t>(starts[shape.batch]), shape.bins), DType::kF32);
  const Tensor& frame_starts = check.input(starts, DType::kI32);
  const Tensor& samples =
      masked ? check.input(random_ids(check, shape.batch, 1, int64_t{1} << 40), DType::kI64) : kAbsent;
  const Tensor& update =
      masked ? check.input(Matrix(1, 1, variant.has("later") ? 4 : 5), DType::kI64) : kAbsent;
  const Tensor& output =
      check.output("output", check.precision(), shape.batch * shape.length, shape.kernel * shape.bins);
  check.check([&](Kernels& kernels) {
    kernels.speech().unfold(
        {features, frame_starts, shape.kernel, shape.stride, augment, samples, update, output});
  });
}

void ctc(KernelCheck& check, const CtcShape& shape, Variant variant) {
  const int64_t rows = shape.batch * shape.length;
  Matrix values =
      check.random(rows, shape.padded, variant.has("sharp") ? 20 : 2, variant.has("large") ? 90 : 0);
  Matrix frame_counts(shape.batch, 1);
  Matrix label_counts(shape.batch, 1);
  for (int64_t sample = 0; sample < shape.batch; ++sample) {
    const int64_t frames = share_of(shape.length, sample);
    frame_counts[sample] = static_cast<double>(frames);
    label_counts[sample] = static_cast<double>(sample == 2 ? 0 : std::min(shape.labels, frames / 2));
    for (int64_t i = 0; i < shape.length * shape.padded; ++i) {
      // This padding value would swamp the softmax if the kernel included it.
      if (i / shape.padded >= frames || i % shape.padded >= shape.classes) {
        values[sample * shape.length * shape.padded + i] = 30000;
      }
    }
  }
  const bool gradient = variant.has("gradient");
  const Tensor& logits = gradient ? check.updated("logits", check.precision(), values) : check.input(values);
  const Tensor& lengths = check.input(frame_counts, DType::kI32);
  const Tensor& targets =
      check.input(random_ids(check, shape.batch, shape.labels, shape.classes - 1), DType::kI32);
  const Tensor& target_lengths = check.input(label_counts, DType::kI32);
  const Tensor& weights = check.input(check.random(shape.batch, 1, 0.2, 1), DType::kF32);
  const Tensor& scale = gradient ? check.input(Matrix(1, 1, 3.5), DType::kF32) : kAbsent;
  const Tensor& losses = check.output("losses", DType::kF32, shape.batch, 1);
  const Tensor& path = check.output("path", DType::kI32, rows, 1, Accuracy::kExact);
  const Tensor& row_totals = check.scratch(DType::kF64, rows, 1);
  const Tensor& lattice = check.scratch(DType::kF64, rows + 2 * shape.batch, 2 * shape.labels + 1);
  const Tensor& links = check.scratch(DType::kI32, shape.batch, shape.classes + shape.labels);
  check.check([&](Kernels& kernels) {
    kernels.speech().ctc({logits, shape.classes, lengths, targets, target_lengths, weights, scale, losses,
                          path, row_totals, lattice, links});
  });
}

}  // namespace

void add_speech_cases(std::vector<Case>& table, DType precision) {
  for (const UnfoldShape& shape : kUnfoldShapes) {
    const CaseGroup group{
        table,
        fmt::format("B={} T={} F={} K={} S={}", shape.batch, shape.length, shape.bins, shape.kernel,
                    shape.stride),
        limits_without_attention(precision, shape.batch * shape.length, shape.kernel * shape.bins),
        shape.tier};
    group.add("unfold", {"masked", "masked later", ""}, at_shape(unfold, shape));
  }
  for (const CtcShape& shape : kCtcShapes) {
    const CaseGroup group{table,
                          fmt::format("B={} T={} L={} V={}/{}", shape.batch, shape.length, shape.labels,
                                      shape.classes, shape.padded),
                          limits_without_attention(precision, shape.batch * shape.length, shape.padded),
                          shape.tier};
    group.add("ctc", {"gradient", "gradient large", "gradient sharp", ""}, at_shape(ctc, shape));
  }
}

}  // namespace trainer::selftest
