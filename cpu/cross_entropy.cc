#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "cpu/operations.h"
#include "cpu/softmax.h"
#include "cpu/window.h"

namespace trainer::cpu {
namespace {

// A row's softmax is exp(logit - largest) / sum.
struct Normalizer {
  float largest = std::numeric_limits<float>::lowest();
  float sum = 0;
};

// One pass over the row: the sum is rescaled whenever a segment raises the maximum.
Normalizer find_normalizer(Window& logits, const Block& row, float* powers) {
  Normalizer found;
  for_each_segment(row, [&](const Block& segment) {
    const float* values = logits.read(segment).data;
    const float largest = std::max(found.largest, maximum(values, segment.cols));
    found.sum *= std::exp(found.largest - largest);
    found.sum += exponentiate(values, largest, 1, powers, segment.cols);
    found.largest = largest;
  });
  return found;
}

void write_gradient(Window& logits, const Block& row, const Normalizer& normalizer, int64_t target,
                    float scale) {
  for_each_segment(row, [&](const Block& segment) {
    float* values = logits.read(segment).data;
    exponentiate(values, normalizer.largest, scale / normalizer.sum, values, segment.cols);
    if (target >= segment.col && target < segment.col + segment.cols) values[target - segment.col] -= scale;
    logits.commit();
  });
}

void zero_from_column(const Tensor& logits, int64_t row, int64_t first) {
  const Tensor tail = logits.slice(row * logits.cols + first, logits.cols - first);
  std::memset(tail.data, 0, tail.bytes());
}

}  // namespace

void cross_entropy(const Team& team, const CrossEntropy& args) {
  const auto* targets = args.targets.as<const int32_t>();
  const auto* scale = args.gradient_scale.as<const float>();
  auto* losses = args.losses.as<float>();
  team.split(args.logits.rows, args.vocab_size, [&](const Share& share, Arena& scratch) {
    Window logits(args.logits, scratch, kSegment);
    auto* powers = scratch.take(DType::kF32, kSegment).as<float>();
    for (int64_t index = share.begin; index < share.end; ++index) {
      const int32_t target = targets[index];
      losses[index] = 0;
      if (target != kUnscored) {
        const Block row{index, 0, 1, args.vocab_size};
        const Normalizer normalizer = find_normalizer(logits, row, powers);
        const float target_logit = *logits.read({index, target, 1, 1}).data;
        losses[index] = std::log(normalizer.sum) + (normalizer.largest - target_logit);
        if (scale != nullptr) write_gradient(logits, row, normalizer, target, *scale);
      }
      if (scale != nullptr) zero_from_column(args.logits, index, target == kUnscored ? 0 : args.vocab_size);
    }
  });
}

}  // namespace trainer::cpu
