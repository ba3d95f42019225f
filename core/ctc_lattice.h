// The cells of CTC's forward-backward recursion, in log space. Each back end brings its own loops over them.
//
// A target of L labels has 2L + 1 states: a blank before, between and after the labels.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/speech_kernels.h"

namespace trainer {

inline constexpr double kLogOfZero = -HUGE_VAL;

// log(e^a + e^b + e^c). The terms grow with the length of the audio, so they are fp64; their differences do
// not, so the costly functions are fp32. A NaN carries through.
TRAINER_HOST_DEVICE inline double log_add(double a, double b, double c) {
  const double larger = a > b ? a : b;
  const double most = larger > c ? larger : c;
  if (most == kLogOfZero) return a + b + c;
  return most + logf(expf(static_cast<float>(a - most)) + expf(static_cast<float>(b - most)) +
                     expf(static_cast<float>(c - most)));
}

// A call's arguments as plain addresses.
template <typename T>
struct CtcProblem {
  explicit CtcProblem(const Ctc& args)
      : logits(args.logits.as<T>()),
        lengths(args.lengths.as<const int32_t>()),
        targets(args.targets.as<const int32_t>()),
        target_lengths(args.target_lengths.as<const int32_t>()),
        weights(args.weights.as<const float>()),
        gradient_scale(args.gradient_scale.as<const float>()),
        losses(args.losses.as<float>()),
        path(args.path.as<int32_t>()),
        row_totals(args.row_totals.as<double>()),
        lattice(args.lattice.as<double>()),
        links(args.links.as<int32_t>()),
        rows(args.logits.rows),
        length(args.logits.rows / args.lengths.size()),
        width(args.logits.cols),
        target_width(args.targets.cols),
        lattice_width(args.lattice.cols),
        classes(static_cast<int>(args.classes)) {}

  TRAINER_HOST_DEVICE bool is_padding(int64_t row) const { return row % length >= lengths[row / length]; }

  T* logits;
  const int32_t* lengths;
  const int32_t* targets;
  const int32_t* target_lengths;
  const float* weights;
  const float* gradient_scale;
  float* losses;
  int32_t* path;
  double* row_totals;  // The log of each row's sum of exponentials.
  double* lattice;
  int32_t* links;
  int64_t rows;
  int64_t length;
  int64_t width;
  int64_t target_width;
  int64_t lattice_width;
  int classes;
};

// One sample. The calls for the states of one frame are independent of each other.
template <typename T>
class CtcLattice {
 public:
  TRAINER_HOST_DEVICE CtcLattice(const CtcProblem<T>& problem, int64_t sample)
      : logits_(problem.logits + sample * problem.length * problem.width),
        row_totals_(problem.row_totals + sample * problem.length),
        target_(problem.targets + sample * problem.target_width),
        cells_(problem.lattice + sample * (problem.length + 2) * problem.lattice_width),
        links_(problem.links + sample * (problem.classes + problem.target_width)),
        width_(problem.width),
        lattice_width_(problem.lattice_width),
        classes_(problem.classes),
        frames_(problem.lengths[sample]),
        labels_(problem.target_lengths[sample]) {}

  TRAINER_HOST_DEVICE int frames() const { return frames_; }
  TRAINER_HOST_DEVICE int states() const { return 2 * labels_ + 1; }
  TRAINER_HOST_DEVICE int links() const { return classes_ + labels_; }

  // Sets the cell to the log-probability of all paths up to it. Frames must come in rising order.
  TRAINER_HOST_DEVICE void forward(int frame, int state) const {
    double before = state < 2 ? 0 : kLogOfZero;
    if (frame > 0) {
      const double* last = row(frame - 1);
      before = log_add(last[state], state > 0 ? last[state - 1] : kLogOfZero,
                       skips_to(state) ? last[state - 2] : kLogOfZero);
    }
    row(frame)[state] = before + emission(frame, state);
  }

  // Returns log P(target). Call it between the forward and the backward pass.
  TRAINER_HOST_DEVICE double total() const {
    if (frames_ == 0) return 0;
    const double* last = row(frames_ - 1);
    return log_add(last[states() - 1], labels_ > 0 ? last[states() - 2] : kLogOfZero, kLogOfZero);
  }

  // Sets the cell to the probability that the target's path goes through it. Frames must come in falling
  // order. The two rows after the last frame take turns to hold the log-probabilities of all paths from a
  // cell on.
  TRAINER_HOST_DEVICE void backward(int frame, int state, double log_total) const {
    double after = state + 2 >= states() ? 0 : kLogOfZero;
    if (frame + 1 < frames_) {
      const double* next = row(frames_ + (frame + 1) % 2);
      after = log_add(next[state], state + 1 < states() ? next[state + 1] : kLogOfZero,
                      state + 2 < states() && skips_to(state + 2) ? next[state + 2] : kLogOfZero);
    }
    row(frames_ + frame % 2)[state] = after + emission(frame, state);
    row(frame)[state] = expf(static_cast<float>(row(frame)[state] + after - log_total));
  }

  // Chains the places of each class in the target, so that their sum has a fixed order and needs no atomics.
  // The first `classes` links lead to a class's first place, and the others from a place to the next.
  TRAINER_HOST_DEVICE void link(int index) const {
    const int wanted = index < classes_ ? index : target_[index - classes_];
    int place = index < classes_ ? 0 : index - classes_ + 1;
    while (place < labels_ && target_[place] != wanted) ++place;
    links_[index] = place;
  }

  // After both passes and the links: the probability that the target's path has this class at this frame.
  TRAINER_HOST_DEVICE float occupancy(int frame, int id) const {
    const double* cells = row(frame);
    double sum = 0;
    if (id == classes_ - 1) {
      for (int state = 0; state < states(); state += 2) sum += cells[state];
    }
    for (int place = links_[id]; place < labels_; place = links_[classes_ + place])
      sum += cells[2 * place + 1];
    return static_cast<float>(sum);
  }

 private:
  TRAINER_HOST_DEVICE double* row(int frame) const { return cells_ + frame * lattice_width_; }

  // A path may leave out the blank between two different labels.
  TRAINER_HOST_DEVICE bool skips_to(int state) const {
    return state % 2 == 1 && state > 1 && target_[state / 2] != target_[state / 2 - 1];
  }

  TRAINER_HOST_DEVICE double emission(int frame, int state) const {
    const int id = state % 2 == 1 ? target_[state / 2] : classes_ - 1;
    return to_float(logits_[frame * width_ + id]) - row_totals_[frame];
  }

  const T* logits_;
  const double* row_totals_;
  const int32_t* target_;
  double* cells_;
  int32_t* links_;
  int64_t width_;
  int64_t lattice_width_;
  int classes_;
  int frames_;
  int labels_;
};

}  // namespace trainer
