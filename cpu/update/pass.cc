// One rule over one tile. The rules are scalar; the compiler vectorises them, once for each instruction set.
#include <algorithm>

#include "cpu/update/operations.h"
#include "cpu/vectors.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/update/pass.cc"
#include <hwy/foreach_target.h>

#include "cpu/simd-inl.h"

#ifndef TRAINER_CPU_UPDATE_PASS_ONCE
#define TRAINER_CPU_UPDATE_PASS_ONCE
namespace trainer::cpu {
namespace {

// A block of a buffer as fp32: the buffer itself, or a widened copy, or zeros if there is no buffer.
class Block {
 public:
  [[gnu::noinline]] float* open(const Tensor& buffer, int64_t offset, int64_t count) {
    stored_ = buffer.empty() ? buffer : buffer.slice(offset, count);
    if (is_copy()) {
      widen(stored_, copy_);
    } else if (stored_.empty()) {
      std::fill_n(copy_, count, 0.0F);
    } else {
      return stored_.as<float>();
    }
    return copy_;
  }

  bool is_copy() const { return !stored_.empty() && stored_.dtype != DType::kF32; }

  void close() const {
    if (is_copy()) narrow(copy_, stored_);
  }

  [[gnu::noinline]] void round(StochasticRounding rounding, const UpdateTensor& tensor, int64_t first) {
    for (int64_t i = 0; i < stored_.size(); ++i)
      copy_[i] = rounding(copy_[i], tensor.logical_index(first + i));
  }

 private:
  Tensor stored_;
  alignas(64) float copy_[kBlockElements];
};

struct Traits {
  template <typename R>
  explicit Traits(const R& /*rule*/)
      : slots(R::kSlots),
        factored(R::kFactored),
        writes_gradient(R::kWritesGradient),
        writes_weights(R::kWritesWeights) {}

  int slots;
  bool factored;
  bool writes_gradient;
  bool writes_weights;
};

// All that a rule touches in one block of a tile.
struct Operands {
  [[gnu::noinline]] Operands(const UpdatePass& update, const UpdateView& view, const Traits& rule,
                             const FlatTile& tile, int64_t done)
      : count(std::min(kBlockElements, tile.count - done)),
        pass(update),
        traits(rule),
        tensor(view.tensors[tile.tensor]),
        first(tile.first + done) {
    const int64_t at = tile.state + done;
    gradient = gradient_block.open(pass.gradients, pass.compact ? at : tile.gradient + done, count);
    published = pass.weights.slice(pass.compact ? at : tile.weight + done, count);
    weight = (pass.master_weights.empty() ? published : pass.master_weights.slice(at, count)).as<float>();
    for (int slot = 0; slot < traits.slots; ++slot)
      state[slot] = state_blocks[slot].open(pass.state[slot], at, count);
    for (int64_t i = 0; traits.factored && i < count; ++i) {
      row_factor[i] = view.factors[tensor.row_line(first + i)];
      column_factor[i] = view.factors[tensor.column_line(first + i)];
    }
  }

  [[gnu::noinline]] void close() {
    if (traits.writes_gradient) gradient_block.close();
    if (traits.writes_weights) narrow(result, published);
    for (int slot = 0; slot < traits.slots; ++slot) {
      Block& block = state_blocks[slot];
      if (block.is_copy()) block.round({pass.inputs.settings, tensor, slot}, tensor, first);
      block.close();
    }
  }

  int64_t count;
  const UpdatePass& pass;
  Traits traits;
  const UpdateTensor& tensor;
  int64_t first;
  Tensor published;
  float* gradient;
  float* weight;
  float* state[kStateSlots] = {};
  Block gradient_block;
  Block state_blocks[kStateSlots];
  float row_factor[kBlockElements];
  float column_factor[kBlockElements];
  float result[kBlockElements];  // The new weights, or a measure's first terms.
  float second_result[kBlockElements];
};

}  // namespace
}  // namespace trainer::cpu
#endif

HWY_BEFORE_NAMESPACE();
namespace trainer::cpu::HWY_NAMESPACE {
namespace {

// The sum is taken in fp64, where no square of a float overflows and a billion terms lose nothing that
// matters.
double sum_block(const float* values, int64_t count, bool squared) {
  using DoubleTag = hn::ScalableTag<double>;
  const DoubleTag tag;
  auto sum = hn::Zero(tag);
  for_each_vector<DoubleTag>(count, [&](auto at) HWY_ATTR {
    const auto value = hn::PromoteTo(tag, at.load(values));
    sum += squared ? value * value : value;
  });
  return hn::ReduceSum(tag, sum);
}

template <int kMeasure, typename R>
[[gnu::flatten]] void run_block(const R rule, const TensorValues<float> tensor, float multiplier,
                                Operands& o) {
  float* const gradient = o.gradient;
  float* const weight = o.weight;
  float* const state[kStateSlots] = {o.state[0], o.state[1], o.state[2], o.state[3]};
  const int64_t count = o.count;
#pragma GCC ivdep
  for (int64_t i = 0; i < count; ++i) {
    Element<float> e{.gradient = gradient[i] * multiplier, .weight = weight[i]};
#pragma GCC unroll 4
    for (int slot = 0; slot < R::kSlots; ++slot) e.state[slot] = state[slot][i];
    if constexpr (R::kFactored) {
      e.row_factor = o.row_factor[i];
      e.column_factor = o.column_factor[i];
    }
    rule.update(tensor, e);
    if constexpr (kMeasure == UpdatePass::kApply) {
#pragma GCC unroll 4
      for (int slot = 0; slot < R::kSlots; ++slot) state[slot][i] = e.state[slot];
      if constexpr (R::kWritesGradient) gradient[i] = e.gradient;
      if constexpr (R::kWritesMaster) weight[i] = e.weight;
      o.result[i] = e.weight;
    } else {
      o.result[i] = e.terms[kMeasure * kTermsPerMeasure];
      o.second_result[i] = e.terms[kMeasure * kTermsPerMeasure + 1];
    }
  }
}

template <typename R>
void run_rule(const R& rule, const UpdatePass& pass, const UpdateView& view, int64_t index) {
  const FlatTile& tile = pass.tiles.as<const FlatTile>()[index];
  const auto tensor = view.values<float>(rule, tile.tensor, pass.measure);
  const float multiplier = R::kUnscales ? view.multiplier() : 1;
  const bool applies = pass.measure == UpdatePass::kApply;
  double sums[kTermsPerMeasure] = {};
  for (int64_t done = 0; done < tile.count && (applies || tile.counted != 0); done += kBlockElements) {
    Operands operands(pass, view, Traits(rule), tile, done);
    if (applies) {
      run_block<UpdatePass::kApply>(rule, tensor, multiplier, operands);
      operands.close();
    } else if constexpr (R::kMeasures) {
      (pass.measure == 0 ? run_block<0, R> : run_block<1, R>)(rule, tensor, multiplier, operands);
      sums[0] += sum_block(operands.result, operands.count, /*squared=*/false);
      sums[1] += sum_block(operands.second_result, operands.count, /*squared=*/false);
    }
  }
  if (!applies) std::ranges::copy(sums, pass.partials.as<double>() + index * kTermsPerMeasure);
}

void run_any_rule(const UpdatePass& pass, const UpdateView& view, int64_t index) {
  std::visit([&](const auto& rule) HWY_ATTR { run_rule(rule, pass, view, index); }, pass.rule);
}

}  // namespace
}  // namespace trainer::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace trainer::cpu {

HWY_EXPORT(sum_block);
HWY_EXPORT(run_any_rule);

double sum_of_squares(const Tensor& values) {
  const int64_t step = values.dtype == DType::kF32 ? values.size() : kBlockElements;
  double sum = 0;
  Block block;
  for (int64_t done = 0; done < values.size(); done += step) {
    const int64_t count = std::min(step, values.size() - done);
    sum += HWY_DYNAMIC_DISPATCH(sum_block)(block.open(values, done, count), count, /*squared=*/true);
  }
  return sum;
}

void run_tile(const UpdatePass& pass, const UpdateView& view, int64_t tile) {
  HWY_DYNAMIC_DISPATCH(run_any_rule)(pass, view, tile);
}

}  // namespace trainer::cpu
#endif
