// A warp totals each row; a block runs each sample's recursion, a frame at a time; and a thread writes each
// element of the gradient.
#include "core/ctc_lattice.h"
#include "cuda/kernels/reduce.cuh"
#include "cuda/kernels/speech.h"

namespace trainer::cuda {
namespace {

constexpr int kMostLatticeThreads = 512;

struct Least {
  __device__ int operator()(int a, int b) const { return a < b ? a : b; }
};

template <typename T>
__global__ void total_rows_kernel(CtcProblem<T> problem) {
  const int64_t row = row_index();
  if (row >= problem.rows) return;
  int best = problem.classes - 1;
  if (!problem.is_padding(row)) {
    const T* logits = problem.logits + row * problem.width;
    float largest = kMinusInfinity;
    for (int id = thread_x(); id < problem.classes; id += kWarpSize) {
      largest = fmaxf(largest, to_float(load(logits + id)));
    }
    largest = reduce_lanes(largest, Maximum{});
    float sum = 0;
    for (int id = thread_x(); id < problem.classes; id += kWarpSize) {
      const float logit = to_float(load(logits + id));
      sum += expf(logit - largest);
      if (logit == largest && id < best) best = id;
    }
    sum = reduce_lanes(sum, Sum{});
    best = reduce_lanes(best, Least{});
    if (thread_x() == 0) store(problem.row_totals + row, static_cast<double>(largest) + logf(sum));
  }
  if (thread_x() == 0) store(problem.path + row, best);
}

template <typename T>
__global__ void __launch_bounds__(kMostLatticeThreads, 1) align_kernel(CtcProblem<T> problem) {
  const int sample = block_index();
  const CtcLattice<T> lattice(problem, sample);
  for (int frame = 0; frame < lattice.frames(); ++frame) {
    for (int state = thread_x(); state < lattice.states(); state += threads_x())
      lattice.forward(frame, state);
    __syncthreads();
  }
  const double total = lattice.total();
  if (thread_x() == 0) {
    store(problem.losses + sample, static_cast<float>(-total * load(problem.weights + sample)));
  }
  if (problem.gradient_scale == nullptr) return;
  for (int index = thread_x(); index < lattice.links(); index += threads_x()) lattice.link(index);
  for (int frame = lattice.frames() - 1; frame >= 0; --frame) {
    // The first iteration's barrier keeps the last frame's cells intact until every thread has read the
    // total.
    __syncthreads();
    for (int state = thread_x(); state < lattice.states(); state += threads_x()) {
      lattice.backward(frame, state, total);
    }
  }
}

template <typename T>
__global__ void gradient_kernel(CtcProblem<T> problem) {
  const int64_t item = item_index();
  const int64_t row = item / problem.width;
  if (row >= problem.rows) return;
  const auto id = static_cast<int>(item - row * problem.width);
  float gradient = 0;
  if (id < problem.classes && !problem.is_padding(row)) {
    const int64_t sample = row / problem.length;
    const float probability =
        expf(static_cast<float>(to_float(load(problem.logits + item)) - load(problem.row_totals + row)));
    const float occupancy =
        CtcLattice<T>(problem, sample).occupancy(static_cast<int>(row % problem.length), id);
    gradient = load(problem.gradient_scale) * load(problem.weights + sample) * (probability - occupancy);
  }
  store(problem.logits + item, from_float<T>(gradient));
}

}  // namespace

void Speech::ctc(const Ctc& args) {
  dispatch_precision(args.logits.dtype, [&]<typename T>(T) {
    const CtcProblem<T> problem(args);
    launch(queue_, "total CTC's rows", warp_per_row(problem.rows), total_rows_kernel<T>, problem);
    launch(
        queue_, "align CTC's targets",
        {.blocks = args.lengths.size(), .threads_x = threads_for(problem.lattice_width, kMostLatticeThreads)},
        align_kernel<T>, problem);
    if (problem.gradient_scale == nullptr) return;
    launch(queue_, "take CTC's gradient", thread_per_item(args.logits.size()), gradient_kernel<T>, problem);
  });
}

}  // namespace trainer::cuda
