// One fused pass of an update rule: a block for each tile of the flat buffers.
#include "cuda/kernels/reduce.cuh"
#include "cuda/update/flat.cuh"
#include "cuda/update/operations.h"

namespace trainer::cuda {
namespace {

struct Operands {
  UpdateView view;
  const FlatTile* tiles;
  int measure;
  bool compact;
  Flat gradients;
  Flat weights;
  Flat master_weights;
  Flat state[kStateSlots];
  double* partials;
};

template <typename R, bool kApplies>
class TileRun {
 public:
  __device__ TileRun(const R& rule, const Operands& args)
      : rule_(rule),
        args_(args),
        tile_(load(args.tiles + block_index())),
        values_(args.view.values<float>(rule, tile_.tensor, args.measure)),
        multiplier_(R::kUnscales ? args.view.multiplier() : 1) {
    if (args.compact) tile_.gradient = tile_.weight = tile_.state;
  }

  __device__ void run() {
    bool may_pack = args_.gradients.packs_at(tile_.gradient) && args_.weights.packs_at(tile_.weight) &&
                    args_.master_weights.packs_at(tile_.state);
#pragma unroll
    for (int slot = 0; slot < R::kSlots; ++slot)
      may_pack = may_pack && args_.state[slot].packs_at(tile_.state);
    if (kApplies || tile_.counted != 0)
      for_each_pack(tile_.count, may_pack, [&]<int N>(int i) { run_pack<N>(i); });
    if constexpr (!kApplies) {
#pragma unroll
      for (int term = 0; term < kTermsPerMeasure; ++term) {
        const double sum = reduce_x(sums_[term], Sum{});
        if (thread_x() == 0) store(args_.partials + int64_t{block_index()} * kTermsPerMeasure + term, sum);
      }
    }
  }

 private:
  template <int N>
  __device__ void run_pack(int at) {
    const bool separate = args_.master_weights.data != nullptr;
    float* master = static_cast<float*>(separate ? args_.master_weights.data : args_.weights.data) +
                    (separate ? tile_.state : tile_.weight) + at;
    Floats<N> gradients = args_.gradients.read<N>(tile_.gradient + at);
    Floats<N> weights = load_pack<N>(master);
    Floats<N> state[kStateSlots];
#pragma unroll
    for (int slot = 0; slot < R::kSlots; ++slot)
      state[slot] = args_.state[slot].template read<N>(tile_.state + at);

#pragma unroll
    for (int i = 0; i < N; ++i) {
      Element<float> e{.gradient = gradients[i] * multiplier_, .weight = weights[i]};
#pragma unroll
      for (int slot = 0; slot < R::kSlots; ++slot) e.state[slot] = state[slot][i];
      if constexpr (R::kFactored) {
        e.row_factor = load(args_.view.factors + tensor().row_line(tile_.first + at + i));
        e.column_factor = load(args_.view.factors + tensor().column_line(tile_.first + at + i));
      }
      rule_.update(values_, e);
      gradients.words[i] = e.gradient;
      weights.words[i] = e.weight;
#pragma unroll
      for (int slot = 0; slot < R::kSlots; ++slot) state[slot].words[i] = e.state[slot];
#pragma unroll
      for (int term = 0; term < kTermsPerMeasure; ++term) {
        sums_[term] += args_.measure == 0 ? e.terms[term] : e.terms[kTermsPerMeasure + term];
      }
    }

    if constexpr (kApplies) {
      if (R::kWritesGradient) args_.gradients.write(tile_.gradient + at, gradients);
      if (R::kWritesMaster) store_pack(master, weights);
      if (R::kWritesWeights && separate) args_.weights.write(tile_.weight + at, weights);
#pragma unroll
      for (int slot = 0; slot < R::kSlots; ++slot) keep_state(slot, at, state[slot]);
    }
  }

  template <int N>
  __device__ void keep_state(int slot, int at, Floats<N> values) const {
    if (args_.state[slot].dtype == DType::kBF16) {
      StochasticRounding rounding(args_.view.settings, tensor(), slot);
#pragma unroll
      for (int i = 0; i < N; ++i)
        values.words[i] = rounding(values[i], tensor().logical_index(tile_.first + at + i));
    }
    args_.state[slot].write(tile_.state + at, values);
  }

  __device__ const UpdateTensor& tensor() const { return args_.view.tensors[tile_.tensor]; }

  const R& rule_;
  const Operands& args_;
  FlatTile tile_;
  TensorValues<float> values_;
  float multiplier_;
  double sums_[kTermsPerMeasure] = {};
};

template <typename R, bool kApplies>
__global__ void pass_kernel(const R rule, const Operands args) {
  if (args.view.allowed()) TileRun<R, kApplies>(rule, args).run();
}

template <typename R>
__global__ void scalars_kernel(R rule, UpdateView view) {
  const int64_t index = item_index();
  if (index >= view.tensor_count || !view.allowed()) return;
  const auto values = view.values<float>(rule, index, UpdatePass::kApply);
#pragma unroll
  for (int i = 0; i < kTensorScalars; ++i)
    store(view.scalars + index * kTensorScalars + i, values.scalars[i]);
}

}  // namespace

void run_pass(const Queue& queue, const UpdatePass& pass) {
  Operands args{UpdateView(pass.inputs),
                pass.tiles.as<const FlatTile>(),
                pass.measure,
                pass.compact,
                Flat(pass.gradients),
                Flat(pass.weights),
                Flat(pass.master_weights),
                {},
                pass.partials.as<double>()};
  for (int slot = 0; slot < kStateSlots; ++slot) args.state[slot] = Flat(pass.state[slot]);
  const Grid grid{.blocks = count_of<FlatTile>(pass.tiles), .shared_bytes = kReduceBytes};
  std::visit(
      [&]<typename R>(const R& rule) {
        if (pass.measure == UpdatePass::kApply) {
          launch(queue, "update the weights", grid, pass_kernel<R, true>, rule, args);
        } else if constexpr (R::kMeasures) {
          launch(queue, "measure the tensors", grid, pass_kernel<R, false>, rule, args);
        }
      },
      pass.rule);
}

void keep_scalars(const Queue& queue, const UpdateRule& rule, const UpdateInputs& inputs) {
  const UpdateView view(inputs);
  std::visit(
      [&]<typename R>(const R& any) {
        if constexpr (R::kMeasures) {
          launch(queue, "keep the tensors' state", thread_per_item(view.tensor_count), scalars_kernel<R>, any,
                 view);
        }
      },
      rule);
}

}  // namespace trainer::cuda
