#include "trainer/model/norm.h"

#include "trainer/model/architecture.h"

namespace trainer {

Norm::Norm(ParameterTable& table, size_t segment, const std::string& name, const ModelSpec& spec)
    : kind_(architecture_of(spec).norm),
      weight_(table.add(segment, {{.name = name + ".weight",
                                   .shape = {spec.hidden_size},
                                   .initial_mean = 1,
                                   .partial_gradient = table.share().sequence}})),
      epsilon_(static_cast<float>(spec.norm_epsilon)) {
  if (spec.bias && kind_ == NormKind::kLayer)
    bias_ = table.add(
        segment,
        {{.name = name + ".bias", .shape = {spec.hidden_size}, .partial_gradient = table.share().sequence}});
}

void Norm::forward(const BlockCall& call, const Tensor& input, const Normalized& output) const {
  add_and_forward(call, input, {}, {}, output);
}

void Norm::add_and_forward(const BlockCall& call, const Tensor& residual, const Tensor& branch,
                           const Dropout& dropout, const Normalized& output) const {
  call.kernels.norm_forward({.input = residual,
                             .branch = branch,
                             .dropout = dropout,
                             .weight = call.weights[weight_],
                             .bias = call.weights[bias_],
                             .epsilon = epsilon_,
                             .sum = branch,
                             .output = output.values,
                             .stats = output.stats,
                             .kind = kind_});
}

void Norm::backward(const BlockCall& call, const Tensor& output_grad, const Tensor& input,
                    const Normalized& output, const Tensor& residual_grad) const {
  call.kernels.norm_backward({.output_grad = output_grad,
                              .input = input,
                              .stats = output.stats,
                              .weight = call.weights[weight_],
                              .residual_grad = residual_grad,
                              .input_grad = call.grad,
                              .weight_grad = call.gradients[weight_],
                              .bias_grad = call.gradients[bias_],
                              .kind = kind_});
}

}  // namespace trainer
