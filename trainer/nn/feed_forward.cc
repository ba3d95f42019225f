#include "trainer/nn/feed_forward.h"

#include <algorithm>
#include <utility>

#include "core/arena.h"

namespace trainer {
namespace {

LinearSpec up_projection(const BranchSite& site, const FeedForwardSpec& spec) {
  std::vector<LinearSpec::Part> parts = {{site.prefix + "up", spec.width}};
  if (is_gated(spec.activation)) parts.insert(parts.begin(), {site.prefix + "gate", spec.width});
  return {.parts = std::move(parts), .inputs = site.width, .bias = spec.bias, .split = Split::kRows};
}

}  // namespace

// What only the forward pass reads lies in the scratch memory, which the gradients take over later.
struct FeedForwardBranch::Activations {
  Activations(Arena& costly, Arena& cheap, Arena& scratch, const FeedForwardBranch& branch,
              const BatchShape& shape)
      : expanded(costly.take(branch.precision_, shape.rows(), branch.expanded_width_)),
        activated(cheap, scratch, branch.precision_, shape.rows(), branch.hidden_width_,
                  branch.down_.input_forms()) {}

  Tensor expanded;    // [N, 2F or F]
  Operand activated;  // [N, F]
};

// Without gates the activation's gradient is taken in place. With them, it shares the input gradient's
// memory.
struct FeedForwardBranch::Gradients {
  Gradients(Arena& arena, const FeedForwardBranch& branch, const BatchShape& shape) {
    const bool gated = is_gated(branch.activation_);
    const Tensor shared = arena.take(branch.precision_, shape.rows(),
                                     std::max(branch.width_, gated ? branch.hidden_width_ : 0));
    expanded = {arena,
                arena,
                branch.precision_,
                shape.rows(),
                branch.expanded_width_,
                branch.up_.gradient_forms(/*sums_bias=*/!gated)};
    activated = gated ? shared.reshape(shape.rows(), branch.hidden_width_) : expanded.values;
    input = shared.reshape(branch.share_.stream_rows(shape), branch.width_);
  }

  Tensor activated;
  Operand expanded;
  Tensor input;
};

FeedForwardBranch::FeedForwardBranch(ParameterTable& table, const BranchSite& site,
                                     const FeedForwardSpec& spec)
    : activation_(spec.activation),
      width_(site.width),
      precision_(table.options().precision),
      share_(table.options().share),
      recompute_(table.options().recompute),
      gelu_epilogue_(table.options().gelu_epilogue && activation_ == Activation::kGelu),
      hidden_width_(spec.width / share_.ranks),
      expanded_width_(is_gated(activation_) ? 2 * hidden_width_ : hidden_width_),
      up_(table, site.segment, up_projection(site, spec)),
      down_(table, site.segment,
            {.parts = {{site.prefix + "down", site.width}},
             .inputs = spec.width,
             .bias = spec.bias,
             .split = Split::kColumns,
             .deviation = site.output_deviation}) {}

BranchNeeds FeedForwardBranch::needs(const BatchShape& shape) const {
  Arena costly;
  Arena cheap;
  Arena scratch;
  [[maybe_unused]] const Activations counted(costly, cheap, scratch, *this, shape);
  return {.costly_bytes = costly.used(),
          .cheap_bytes = cheap.used(),
          .scratch_bytes = std::max(scratch.used(), layout_bytes<Gradients>(*this, shape)),
          .kernels = {.linear_bytes = std::max(up_.scratch_bytes(shape), down_.scratch_bytes(shape)),
                      .max_width = expanded_width_}};
}

bool FeedForwardBranch::fuses_gelu(const BlockCall& call) const {
  return gelu_epilogue_ && up_.is_one_call(call) && down_.is_one_call(call);
}

FeedForwardBranch::Activations FeedForwardBranch::activations(const BlockCall& call,
                                                              const BranchMemory& memory) const {
  Arena costly(memory.costly);
  Arena cheap(memory.cheap);
  Arena scratch(memory.scratch);
  Activations values(costly, cheap, scratch, *this, call.shape);
  values.activated.drop_unread_codes(call, recompute_);
  return values;
}

void FeedForwardBranch::forward_saved(const BlockCall& call, const BranchMemory& memory,
                                      const Operand& input) const {
  const Activations values = activations(call, memory);
  if (fuses_gelu(call))
    return up_.forward_with_gelu(call, input.values, values.expanded, values.activated.values);
  up_.forward(call, input, values.expanded);
  recompute_cheap(call, memory);
}

void FeedForwardBranch::recompute_cheap(const BlockCall& call, const BranchMemory& memory) const {
  const auto [expanded, activated] = activations(call, memory);
  if (activated.rounded.empty())
    return apply_activation(call.kernels, activation_, expanded, activated.values);
  call.kernels.fp8().apply_activation(activation_, expanded, activated.values, activated.rounded);
}

void FeedForwardBranch::project(const BlockCall& call, const BranchMemory& memory, const Tensor& output,
                                const Tensor& residual) const {
  down_.forward(call, activations(call, memory).activated, output, residual);
}

Tensor FeedForwardBranch::backward(const BlockCall& call, const BranchMemory& memory, const Operand& input,
                                   const Tensor& output_grad) const {
  const Activations values = activations(call, memory);
  const auto grads = lay_out<Gradients>(memory.scratch, *this, call.shape);
  if (fuses_gelu(call)) {
    down_.backward_through_gelu(call, output_grad, values.activated.values, values.expanded,
                                grads.expanded.values);
    up_.backward(call, grads.expanded.values, input, grads.input);
    return grads.input;
  }
  down_.backward(call, output_grad, values.activated, grads.activated);
  if (grads.expanded.rounded.empty()) {
    differentiate_activation(call.kernels, activation_, values.expanded, grads.activated,
                             grads.expanded.values, up_.bias_grad(call));
  } else {
    call.kernels.fp8().differentiate_activation(activation_, values.expanded, grads.activated,
                                                grads.expanded.values, up_.bias_grad(call),
                                                grads.expanded.rounded);
  }
  up_.backward_without_bias(call, grads.expanded, input, grads.input);
  return grads.input;
}

}  // namespace trainer
