#include "trainer/nn/feed_forward.h"

#include <algorithm>
#include <utility>

#include "core/arena.h"

namespace trainer {
namespace {

bool is_gated(Activation activation) { return activation == Activation::kSwiGlu; }

LinearSpec up_projection(const BranchSite& site, const FeedForwardSpec& spec) {
  std::vector<LinearSpec::Part> parts = {{site.prefix + "up", spec.width}};
  if (is_gated(spec.activation)) parts.insert(parts.begin(), {site.prefix + "gate", spec.width});
  return {.parts = std::move(parts), .inputs = site.width, .bias = spec.bias, .split = Split::kRows};
}

}  // namespace

struct FeedForwardBranch::Activations {
  Activations(Arena& costly, Arena& cheap, const FeedForwardBranch& branch, const BatchShape& shape)
      : expanded(costly.take(branch.precision_, shape.rows(), branch.expanded_width_)),
        activated(cheap.take(branch.precision_, shape.rows(), branch.hidden_width_)) {}

  Tensor expanded;   // [N, 2F or F]
  Tensor activated;  // [N, F]
};

// Without gates the activation's gradient is taken in place. With them, it shares the input gradient's
// memory.
struct FeedForwardBranch::Gradients {
  Gradients(Arena& arena, const FeedForwardBranch& branch, const BatchShape& shape) {
    const bool gated = is_gated(branch.activation_);
    const Tensor shared = arena.take(branch.precision_, shape.rows(),
                                     std::max(branch.width_, gated ? branch.hidden_width_ : 0));
    expanded = arena.take(branch.precision_, shape.rows(), branch.expanded_width_);
    activated = gated ? shared.reshape(shape.rows(), branch.hidden_width_) : expanded;
    input = shared.reshape(branch.share_.stream_rows(shape), branch.width_);
  }

  Tensor activated;
  Tensor expanded;
  Tensor input;
};

FeedForwardBranch::FeedForwardBranch(ParameterTable& table, const BranchSite& site,
                                     const FeedForwardSpec& spec)
    : activation_(spec.activation),
      width_(site.width),
      precision_(table.options().precision),
      share_(table.options().share),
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
  [[maybe_unused]] const Activations counted(costly, cheap, *this, shape);
  return {.costly_bytes = costly.used(),
          .cheap_bytes = cheap.used(),
          .gradient_bytes = layout_bytes<Gradients>(*this, shape),
          .linear_bytes = std::max(up_.scratch_bytes(shape), down_.scratch_bytes(shape)),
          .max_width = expanded_width_};
}

FeedForwardBranch::Activations FeedForwardBranch::activations(const BlockCall& call,
                                                              const BranchMemory& memory) const {
  Arena costly(memory.costly);
  Arena cheap(memory.cheap);
  return {costly, cheap, *this, call.shape};
}

void FeedForwardBranch::forward_saved(const BlockCall& call, const BranchMemory& memory,
                                      const Tensor& input) const {
  up_.forward(call, input, activations(call, memory).expanded);
  recompute_cheap(call, memory);
}

void FeedForwardBranch::recompute_cheap(const BlockCall& call, const BranchMemory& memory) const {
  const Activations values = activations(call, memory);
  call.kernels.activation_forward(activation_, values.expanded, values.activated);
}

void FeedForwardBranch::project(const BlockCall& call, const BranchMemory& memory, const Tensor& output,
                                const Tensor& residual) const {
  down_.forward(call, activations(call, memory).activated, output, residual);
}

Tensor FeedForwardBranch::backward(const BlockCall& call, const BranchMemory& memory, const Tensor& input,
                                   const Tensor& output_grad) const {
  const Activations values = activations(call, memory);
  const auto grads = lay_out<Gradients>(memory.gradients, *this, call.shape);
  down_.backward(call, output_grad, values.activated, grads.activated);
  call.kernels.activation_backward(activation_, values.expanded, grads.activated, grads.expanded,
                                   up_.bias_grad(call));
  up_.backward_without_bias(call, grads.expanded, input, grads.input);
  return grads.input;
}

}  // namespace trainer
