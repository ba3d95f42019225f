#include "trainer/selftest/reference_speech.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "trainer/selftest/matrix.h"

namespace trainer::selftest {
namespace {

double log_plus(double a, double b) {
  return a == -HUGE_VAL && b == -HUGE_VAL ? a : log_sum_exp(std::array{a, b});
}

// [frames, states]: the log-probability of all paths that reach each state at each frame.
Matrix reach(const Matrix& log_probabilities, const std::vector<int32_t>& states) {
  Matrix paths(log_probabilities.rows, std::ssize(states), -HUGE_VAL);
  for (int64_t frame = 0; frame < paths.rows; ++frame) {
    for (int64_t state = 0; state < paths.cols; ++state) {
      double sum = frame == 0 && state < 2 ? 0 : -HUGE_VAL;
      for (int64_t from = std::max<int64_t>(state - 2, 0); frame > 0 && from <= state; ++from) {
        if (from + 2 > state || states[from] != states[state]) sum = log_plus(sum, paths(frame - 1, from));
      }
      paths(frame, state) = sum + log_probabilities(frame, states[state]);
    }
  }
  return paths;
}

// Returns -log P(target), and replaces the log-probabilities with its gradient by the logits.
double align(Matrix& values, const std::vector<int32_t>& states) {
  const int64_t frames = values.rows;
  const int64_t count = std::ssize(states);
  Matrix reversed(frames, values.cols);
  for (int64_t frame = 0; frame < frames; ++frame) {
    std::copy_n(&values(frame, 0), values.cols, &reversed(frames - 1 - frame, 0));
  }
  const Matrix before = reach(values, states);
  const Matrix after = reach(reversed, {states.rbegin(), states.rend()});
  const double total =
      log_plus(before(frames - 1, count - 1), count > 1 ? before(frames - 1, count - 2) : -HUGE_VAL);
  for (double& value : values.values) value = std::exp(value);
  for (int64_t frame = 0; frame < frames; ++frame) {
    const int64_t back = frames - 1 - frame;
    for (int64_t state = 0; state < count; ++state) {
      values(frame, states[state]) -= std::exp(before(frame, state) + after(back, count - 1 - state) -
                                               reversed(back, states[state]) - total);
    }
  }
  return -total;
}

void mask(Matrix& frames, const SpecAugment& augment, int64_t sample) {
  const auto count = static_cast<int>(frames.rows);
  const auto bins = static_cast<int>(frames.cols);
  for (int frame = 0; frame < count; ++frame) {
    for (int bin = 0; bin < bins; ++bin) {
      for (int i = 0; i < augment.frequency_masks; ++i) {
        if (augment.frequency_mask(sample, i, bins).holds(bin)) frames(frame, bin) = 0;
      }
      for (int i = 0; i < augment.time_masks; ++i) {
        if (augment.time_mask(sample, i, count).holds(frame)) frames(frame, bin) = 0;
      }
    }
  }
}

}  // namespace

void ReferenceSpeech::unfold(const Unfold& args) {
  const auto* starts = args.frame_starts.as<const int32_t>();
  const int64_t batch = args.frame_starts.size() - 1;
  const int64_t length = args.output.rows / batch;
  Matrix output(args.output.rows, args.output.cols);
  for (int64_t sample = 0; sample < batch; ++sample) {
    Matrix frames = load(args.features.slice_rows(starts[sample], starts[sample + 1] - starts[sample]));
    if (!args.samples.empty() && *args.update.as<const int64_t>() >= args.augment.first_update) {
      mask(frames, args.augment, args.samples.as<const int64_t>()[sample]);
    }
    for (int64_t row = 0; row * args.stride < frames.rows; ++row) {
      for (int64_t tap = 0; tap < args.kernel; ++tap) {
        const int64_t frame = row * args.stride + tap - args.kernel / 2;
        if (frame < 0 || frame >= frames.rows) continue;
        std::copy_n(&frames(frame, 0), frames.cols, &output(sample * length + row, tap * frames.cols));
      }
    }
  }
  store(output, args.output);
}

void ReferenceSpeech::ctc(const Ctc& args) {
  const Matrix logits = load(args.logits);
  const Matrix weights = load(args.weights);
  const double scale = args.gradient_scale.empty() ? 0 : load(args.gradient_scale)[0];
  const int64_t length = logits.rows / weights.size();
  const auto blank = static_cast<int32_t>(args.classes - 1);
  Matrix gradient(logits.rows, logits.cols);
  Matrix losses(weights.size(), 1);
  Matrix path(logits.rows, 1, blank);
  for (int64_t sample = 0; sample < weights.size(); ++sample) {
    Matrix values(args.lengths.as<const int32_t>()[sample], args.classes);
    if (values.empty()) continue;
    for (int64_t frame = 0; frame < values.rows; ++frame) {
      const std::span row(&logits(sample * length + frame, 0), args.classes);
      path[sample * length + frame] = static_cast<double>(std::ranges::max_element(row) - row.begin());
      const double total = log_sum_exp(row);
      for (int64_t id = 0; id < values.cols; ++id) values(frame, id) = row[id] - total;
    }
    std::vector<int32_t> states(2 * args.target_lengths.as<const int32_t>()[sample] + 1, blank);
    for (size_t label = 0; label < states.size() / 2; ++label) {
      states[2 * label + 1] = args.targets.as<const int32_t>()[sample * args.targets.cols + label];
    }
    losses[sample] = weights[sample] * align(values, states);
    for (int64_t i = 0; i < values.size(); ++i) {
      gradient(sample * length + i / values.cols, i % values.cols) = scale * weights[sample] * values[i];
    }
  }
  store(losses, args.losses);
  store(path, args.path);
  if (!args.gradient_scale.empty()) store(gradient, args.logits);
}

}  // namespace trainer::selftest
