// Threads share out rows for the softmax and the gradient, and whole samples for the recursion between them.
#include <algorithm>
#include <cmath>

#include "core/ctc_lattice.h"
#include "cpu/softmax.h"
#include "cpu/speech.h"
#include "cpu/window.h"

namespace trainer::cpu {
namespace {

template <typename T>
void total_rows(const Team& team, const Ctc& args, const CtcProblem<T>& problem) {
  const int classes = problem.classes;
  team.split(problem.rows, classes, [&](const Share& share, Arena& scratch) {
    Window logits(args.logits, scratch, classes);
    auto* exponentials = scratch.take(DType::kF32, classes).as<float>();
    for (int64_t row = share.begin; row < share.end; ++row) {
      problem.path[row] = classes - 1;
      if (problem.is_padding(row)) continue;
      const float* values = logits.read({row, 0, 1, classes}).data;
      const float* best = std::max_element(values, values + classes);
      problem.path[row] = static_cast<int32_t>(best - values);
      problem.row_totals[row] =
          double{*best} + std::log(exponentiate(values, *best, 1, exponentials, classes));
    }
  });
}

template <typename T>
void align(const CtcProblem<T>& problem, int64_t sample) {
  const CtcLattice<T> lattice(problem, sample);
  for (int frame = 0; frame < lattice.frames(); ++frame) {
    for (int state = 0; state < lattice.states(); ++state) lattice.forward(frame, state);
  }
  const double total = lattice.total();
  problem.losses[sample] = static_cast<float>(-total * problem.weights[sample]);
  if (problem.gradient_scale == nullptr) return;
  for (int index = 0; index < lattice.links(); ++index) lattice.link(index);
  for (int frame = lattice.frames() - 1; frame >= 0; --frame) {
    for (int state = 0; state < lattice.states(); ++state) lattice.backward(frame, state, total);
  }
}

template <typename T>
void write_gradient(const Team& team, const Ctc& args, const CtcProblem<T>& problem) {
  team.split(problem.rows, problem.width, [&](const Share& share, Arena& scratch) {
    Window logits(args.logits, scratch, problem.width);
    for (int64_t row = share.begin; row < share.end; ++row) {
      float* values = logits.read({row, 0, 1, problem.width}).data;
      const int classes = problem.is_padding(row) ? 0 : problem.classes;
      if (classes > 0) {
        const int64_t sample = row / problem.length;
        const CtcLattice<T> lattice(problem, sample);
        const float scale = *problem.gradient_scale * problem.weights[sample];
        const float largest = values[problem.path[row]];
        exponentiate(values, largest, static_cast<float>(std::exp(largest - problem.row_totals[row])), values,
                     classes);
        for (int id = 0; id < classes; ++id) {
          values[id] = scale * (values[id] - lattice.occupancy(static_cast<int>(row % problem.length), id));
        }
      }
      std::fill(values + classes, values + problem.width, 0.0F);
      logits.commit();
    }
  });
}

}  // namespace

void Speech::ctc(const Ctc& args) {
  // A cell's exponentials and logarithm cost about as much as this many elements.
  constexpr int64_t kElementsPerCell = 16;
  dispatch_precision(args.logits.dtype, [&]<typename T>(T) {
    const CtcProblem<T> problem(args);
    total_rows(team_, args, problem);
    team_.split(args.lengths.size(), problem.length * problem.lattice_width * kElementsPerCell,
                [&](const Share& share, Arena& /*scratch*/) {
                  for (int64_t sample = share.begin; sample < share.end; ++sample) align(problem, sample);
                });
    if (problem.gradient_scale != nullptr) write_gradient(team_, args, problem);
  });
}

}  // namespace trainer::cpu
