#include "trainer/nn/layer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "trainer/nn/attention.h"
#include "trainer/nn/delta_rule.h"
#include "trainer/nn/experts.h"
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

std::optional<Norm> add_norm_if(bool wanted, ParameterTable& table, const BranchSite& site,
                                const LayerSpec& spec, const char* name) {
  if (!wanted) return std::nullopt;
  return Norm(table, site.segment, site.prefix + name, spec.width, spec.norm);
}

std::unique_ptr<Branch> add_token_mixer(ParameterTable& table, const BranchSite& site,
                                        const LayerSpec& spec) {
  if (spec.delta_rule)
    return std::make_unique<DeltaRuleBranch>(table, site, *spec.delta_rule, spec.norm.epsilon);
  return std::make_unique<AttentionBranch>(table, site, spec.attention, spec.norm);
}

std::unique_ptr<Branch> add_feed_forward(ParameterTable& table, const BranchSite& site,
                                         const LayerSpec& spec) {
  if (spec.experts) return std::make_unique<ExpertsBranch>(table, site, *spec.experts);
  return std::make_unique<FeedForwardBranch>(table, site, spec.feed_forward);
}

}  // namespace

struct Layer::SublayerMemory {
  Operand branch_input() const { return normalized.values.empty() ? Operand(stream) : Operand(normalized); }

  Tensor stream;          // [N, C]: the residual stream that the sublayer reads
  Normalized normalized;  // It is empty without a norm before the branch.
  BranchMemory branch;
  // With a norm after the branch, these are the branch's output and that norm's statistics.
  Normalized output;
  Tensor spare;  // [N, C]: a contribution on its way into the stream, or its gradient
};

// Activations that are recomputed lie in the scratch memory, which all layers share. So do the gradients, and
// the two branches take turns in the same bytes for them.
struct Layer::Memory {
  Memory(Arena& saved, Arena& scratch, Arena& cache, const Layer& layer, const BatchShape& shape)
      : needs{layer.first_.branch->needs(shape), layer.second_.branch->needs(shape)} {
    Arena& costly = layer.recompute_ == Recompute::kFull ? scratch : saved;
    Arena& cheap = layer.recompute_ == Recompute::kNone ? saved : scratch;
    const int64_t rows = layer.share_.stream_rows(shape);
    const int64_t width = layer.site_.width;
    const auto take = [&](const Sublayer& sublayer, const BranchNeeds& branch) {
      return SublayerMemory{
          .normalized = sublayer.input_norm
                            ? Normalized(cheap, Operand(cheap, scratch, layer.precision_, rows, width,
                                                        sublayer.branch->input_forms()))
                            : Normalized(),
          .branch = {.costly = costly.take_bytes(branch.costly_bytes),
                     .cheap = cheap.take_bytes(branch.cheap_bytes),
                     .cache = cache.take_bytes(branch.cache_bytes)},
          .output = sublayer.output_norm ? Normalized(costly, layer.precision_, rows, width) : Normalized()};
    };
    first = take(layer.first_, needs[0]);
    second = take(layer.second_, needs[1]);
    residual = (layer.parallel_residual_ ? scratch : costly).take(layer.precision_, rows, width);
    first.spare = second.spare = scratch.take(layer.precision_, rows, width);
    first.branch.scratch = second.branch.scratch =
        scratch.take_bytes(std::max(needs[0].scratch_bytes, needs[1].scratch_bytes));
  }

  BranchNeeds needs[2];
  SublayerMemory first;
  SublayerMemory second;
  // [N, C]: the stream between the two branches. With a parallel residual no branch reads that, so the
  // backward pass keeps the output's gradient here.
  Tensor residual;
};

Layer::Layer(ParameterTable& table, const LayerSpec& spec, int64_t index, int64_t layers)
    : site_(add_site(table, spec, index, layers)),
      precision_(table.options().precision),
      share_(table.options().share),
      recompute_(table.options().recompute),
      parallel_residual_(spec.parallel_residual),
      branch_scale_(spec.branch_scale),
      first_{
          add_norm_if(spec.norms_inputs, table, site_, spec, "attention_norm"),
          add_token_mixer(table, site_, spec),
          add_norm_if(spec.norms_outputs, table, site_, spec, "attention_output_norm"),
          {table.options().dropout, {table.options().seed, Purpose::kAttentionOutputDropout, site_.layer}}},
      second_{add_norm_if(spec.norms_inputs, table, site_, spec, "ffn_norm"),
              add_feed_forward(table, site_, spec),
              add_norm_if(spec.norms_outputs, table, site_, spec, "ffn_output_norm"),
              {table.options().dropout, {table.options().seed, Purpose::kFeedForwardDropout, site_.layer}}} {}

BlockNeeds Layer::needs(const BatchShape& shape) const {
  Arena saved;
  Arena scratch;
  Arena cache;
  const Memory counted(saved, scratch, cache, *this, shape);
  KernelNeeds kernels = counted.needs[0].kernels;
  kernels.include(counted.needs[1].kernels);
  return {.saved_bytes = saved.used(),
          .scratch_bytes = scratch.used(),
          .cache_bytes = cache.used(),
          .kernels = kernels};
}

Layer::Memory Layer::memory(const BlockCall& call) const {
  Arena saved(call.saved);
  Arena scratch(call.scratch);
  Arena cache(call.cache);
  Memory tensors(saved, scratch, cache, *this, call.shape);
  tensors.first.stream = call.input;
  tensors.second.stream = parallel_residual_ ? call.input : tensors.residual;
  for (SublayerMemory* each : {&tensors.first, &tensors.second})
    each->normalized.drop_unread_codes(call, recompute_);
  return tensors;
}

Dropout Layer::stream_dropout(const BlockCall& call, const Sublayer& sublayer) const {
  Dropout dropout = call.dropout(sublayer.dropout);
  if (share_.sequence) dropout.first_row += share_.rank * share_.stream_rows(call.shape);
  return dropout;
}

void Layer::contribution(const BlockCall& call, const Sublayer& sublayer, const SublayerMemory& memory,
                         const Tensor& output) const {
  sublayer.branch->project(call, memory.branch, sublayer.output_norm ? memory.output.values : output, {});
  if (sublayer.output_norm) {
    Normalized result = memory.output;
    result.values = output;
    sublayer.output_norm->forward(call, memory.output.values, result);
  }
  scale_in_place(call.kernels, output, branch_scale_);
}

// Where the second branch normalises the stream between the two, the first joins it inside that norm's
// kernel.
void Layer::forward_saved(const BlockCall& call, const Memory& memory) const {
  if (first_.input_norm) first_.input_norm->forward(call, call.input, memory.first.normalized);
  first_.branch->forward_saved(call, memory.first.branch, memory.first.branch_input());
  contribution(call, first_, memory.first, memory.residual);

  const Dropout dropout = stream_dropout(call, first_);
  if (second_.input_norm && !parallel_residual_) {
    second_.input_norm->add_and_forward(call, call.input, memory.residual, dropout, memory.second.normalized);
  } else {
    call.kernels.add_bias_and_residual(memory.residual, {}, dropout, call.input, memory.residual);
    if (second_.input_norm) second_.input_norm->forward(call, call.input, memory.second.normalized);
  }
  second_.branch->forward_saved(call, memory.second.branch, memory.second.branch_input());
  if (second_.output_norm) contribution(call, second_, memory.second, memory.second.spare);
}

// Where nothing comes between them, the second branch joins the stream inside its last matmul.
void Layer::forward(const BlockCall& call) const {
  const Memory tensors = memory(call);
  forward_saved(call, tensors);
  const Dropout dropout = stream_dropout(call, second_);
  if (!second_.output_norm && !dropout.mask.active() && branch_scale_ == 1)
    return second_.branch->project(call, tensors.second.branch, call.output, tensors.residual);
  if (!second_.output_norm) contribution(call, second_, tensors.second, tensors.second.spare);
  call.kernels.add_bias_and_residual(tensors.second.spare, {}, dropout, tensors.residual, call.output);
}

void Layer::recompute(const BlockCall& call, const Memory& memory) const {
  if (recompute_ == Recompute::kFull) forward_saved(call, memory);
  if (recompute_ != Recompute::kSelective) return;
  const auto redo = [&](const Sublayer& sublayer, const SublayerMemory& own) {
    if (sublayer.input_norm) sublayer.input_norm->forward(call, own.stream, own.normalized);
    sublayer.branch->recompute_cheap(call, own.branch);
  };
  redo(first_, memory.first);
  redo(second_, memory.second);
}

void Layer::backward_through(const BlockCall& call, const Sublayer& sublayer, const SublayerMemory& memory,
                             const Tensor& stream_grad) const {
  Tensor grad = stream_grad;
  if (sublayer.dropout.active()) {
    call.kernels.add_bias_and_residual(grad, {}, stream_dropout(call, sublayer), {}, memory.spare);
    grad = memory.spare;
  }
  if (branch_scale_ != 1) {
    call.kernels.scaled_copy({grad, memory.spare, branch_scale_});
    grad = memory.spare;
  }
  if (sublayer.output_norm) {
    sublayer.output_norm->backward(call, grad, memory.output.values, memory.output, memory.spare);
    grad = memory.spare;
  }
  const Tensor input_grad = sublayer.branch->backward(call, memory.branch, memory.branch_input(), grad);
  if (sublayer.input_norm) {
    sublayer.input_norm->backward(call, input_grad, memory.stream, memory.normalized, call.grad, call.grad);
  } else {
    call.kernels.scaled_copy({.input = input_grad, .output = call.grad, .accumulates = true});
  }
}

void Layer::backward(const BlockCall& call) const {
  const Memory tensors = memory(call);
  recompute(call, tensors);
  if (parallel_residual_) call.kernels.scaled_copy({call.grad, tensors.residual});
  backward_through(call, second_, tensors.second, call.grad);
  backward_through(call, first_, tensors.first, parallel_residual_ ? tensors.residual : call.grad);
}

}  // namespace trainer
