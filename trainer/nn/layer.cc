#include "trainer/nn/layer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "trainer/nn/attention.h"
#include "trainer/nn/feed_forward.h"

namespace trainer {
namespace {

BranchSite add_site(ParameterTable& table, const LayerSpec& spec, int64_t index, int64_t layers) {
  // Projections into the residual stream start smaller, since two for each layer add up there.
  const float deviation = kInitialDeviation / std::sqrt(2.0F * static_cast<float>(layers));
  return {.segment = table.add_segment(),
          .prefix = fmt::format("layers.{}.", index),
          .layer = static_cast<uint16_t>(index),
          .width = spec.width,
          .output_deviation = table.options().zero_init_outputs ? 0 : deviation};
}

}  // namespace

struct Layer::SublayerMemory {
  Normalized normalized;
  BranchMemory branch;
  Tensor dropped_grad;  // [N, C]: the gradient of the branch's output, after dropout
};

// Activations that are recomputed lie in the scratch memory, which all layers share. So do the gradients, and
// the two branches take turns in the same bytes for them.
struct Layer::Memory {
  Memory(Arena& saved, Arena& scratch, Arena& cache, const Layer& layer, const BatchShape& shape)
      : needs{layer.first_.branch->needs(shape), layer.second_.branch->needs(shape)},
        first(take(saved, scratch, cache, layer, shape, needs[0])),
        second(take(saved, scratch, cache, layer, shape, needs[1])) {
    const int64_t rows = layer.share_.stream_rows(shape);
    residual = (layer.recompute_ == Recompute::kFull ? scratch : saved)
                   .take(layer.precision_, rows, layer.site_.width);
    first.dropped_grad = second.dropped_grad = scratch.take(layer.precision_, rows, layer.site_.width);
    first.branch.gradients = second.branch.gradients =
        scratch.take_bytes(std::max(needs[0].gradient_bytes, needs[1].gradient_bytes));
  }

  static SublayerMemory take(Arena& saved, Arena& scratch, Arena& cache, const Layer& layer,
                             const BatchShape& shape, const BranchNeeds& branch) {
    Arena& costly = layer.recompute_ == Recompute::kFull ? scratch : saved;
    Arena& cheap = layer.recompute_ == Recompute::kNone ? saved : scratch;
    return {.normalized = {cheap, layer.precision_, layer.share_.stream_rows(shape), layer.site_.width},
            .branch = {.costly = costly.take_bytes(branch.costly_bytes),
                       .cheap = cheap.take_bytes(branch.cheap_bytes),
                       .cache = cache.take_bytes(branch.cache_bytes)}};
  }

  BranchNeeds needs[2];
  SublayerMemory first;
  SublayerMemory second;
  Tensor residual;  // [N, C]: the stream between the two branches
};

Layer::Layer(ParameterTable& table, const LayerSpec& spec, int64_t index, int64_t layers)
    : site_(add_site(table, spec, index, layers)),
      precision_(table.options().precision),
      share_(table.options().share),
      recompute_(table.options().recompute),
      first_{
          {table, site_.segment, site_.prefix + "attention_norm", spec.width, spec.norm},
          std::make_unique<AttentionBranch>(table, site_, spec.attention, spec.norm.epsilon),
          {table.options().dropout, {table.options().seed, Purpose::kAttentionOutputDropout, site_.layer}}},
      second_{{table, site_.segment, site_.prefix + "ffn_norm", spec.width, spec.norm},
              std::make_unique<FeedForwardBranch>(table, site_, spec.feed_forward),
              {table.options().dropout, {table.options().seed, Purpose::kFeedForwardDropout, site_.layer}}} {}

BlockNeeds Layer::needs(const BatchShape& shape) const {
  Arena saved;
  Arena scratch;
  Arena cache;
  const Memory counted(saved, scratch, cache, *this, shape);
  return {.saved_bytes = saved.used(),
          .scratch_bytes = scratch.used(),
          .cache_bytes = cache.used(),
          .linear_bytes = std::max(counted.needs[0].linear_bytes, counted.needs[1].linear_bytes),
          .max_width = std::max(counted.needs[0].max_width, counted.needs[1].max_width),
          .attention = counted.needs[0].attention};
}

Layer::Memory Layer::memory(const BlockCall& call) const {
  Arena saved(call.saved);
  Arena scratch(call.scratch);
  Arena cache(call.cache);
  return {saved, scratch, cache, *this, call.shape};
}

Dropout Layer::stream_dropout(const BlockCall& call, const Sublayer& sublayer) const {
  Dropout dropout = call.dropout(sublayer.dropout);
  if (share_.sequence) {
    dropout.length = call.shape.length;
    dropout.first_row = share_.rank * share_.stream_rows(call.shape);
  }
  return dropout;
}

// The first branch joins the stream inside the second norm's kernel.
void Layer::forward_saved(const BlockCall& call, const Memory& memory) const {
  first_.norm.forward(call, call.input, memory.first.normalized);
  first_.branch->forward_saved(call, memory.first.branch, memory.first.normalized.values);
  first_.branch->project(call, memory.first.branch, memory.residual, {});

  second_.norm.add_and_forward(call, call.input, memory.residual, stream_dropout(call, first_),
                               memory.second.normalized);
  second_.branch->forward_saved(call, memory.second.branch, memory.second.normalized.values);
}

// Without dropout, the second branch joins the stream inside its last matmul.
void Layer::forward(const BlockCall& call) const {
  const Memory tensors = memory(call);
  forward_saved(call, tensors);
  if (const Dropout dropout = stream_dropout(call, second_); dropout.mask.active()) {
    second_.branch->project(call, tensors.second.branch, call.output, {});
    call.kernels.add_bias_and_residual(call.output, {}, dropout, tensors.residual, call.output);
  } else {
    second_.branch->project(call, tensors.second.branch, call.output, tensors.residual);
  }
}

void Layer::recompute(const BlockCall& call, const Memory& memory) const {
  if (recompute_ == Recompute::kFull) forward_saved(call, memory);
  if (recompute_ != Recompute::kSelective) return;
  first_.norm.forward(call, call.input, memory.first.normalized);
  first_.branch->recompute_cheap(call, memory.first.branch);
  second_.norm.forward(call, memory.residual, memory.second.normalized);
  second_.branch->recompute_cheap(call, memory.second.branch);
}

void Layer::backward_through(const BlockCall& call, const Sublayer& sublayer, const SublayerMemory& memory,
                             const Tensor& input) const {
  Tensor output_grad = call.grad;
  if (sublayer.dropout.active()) {
    output_grad = memory.dropped_grad;
    call.kernels.add_bias_and_residual(call.grad, {}, stream_dropout(call, sublayer), {}, output_grad);
  }
  const Tensor normalized_grad =
      sublayer.branch->backward(call, memory.branch, memory.normalized.values, output_grad);
  sublayer.norm.backward(call, normalized_grad, input, memory.normalized, call.grad);
}

void Layer::backward(const BlockCall& call) const {
  const Memory tensors = memory(call);
  recompute(call, tensors);
  backward_through(call, second_, tensors.second, tensors.residual);
  backward_through(call, first_, tensors.first, call.input);
}

}  // namespace trainer
