#include "trainer/model/linear.h"

namespace trainer {

Linear::Linear(ParameterTable& table, size_t segment, const LinearSpec& spec) {
  std::vector<Parameter> weights;
  std::vector<Parameter> biases;
  for (const auto& [name, outputs] : spec.parts) {
    weights.push_back({.name = name + ".weight",
                       .shape = {outputs, spec.inputs},
                       .initial_deviation = spec.deviation,
                       .decay = true,
                       .split = spec.split});
    biases.push_back({.name = name + ".bias",
                      .shape = {outputs},
                      .split = spec.split == Split::kRows ? Split::kRows : Split::kReplicated});
  }
  weight_ = table.add(segment, weights);
  if (spec.bias) bias_ = table.add(segment, biases);
}

void Linear::forward(const BlockCall& call, const Tensor& input, const Tensor& output,
                     const Tensor& residual) const {
  call.kernels.linear_forward({.input = input,
                               .weight = call.weights[weight_],
                               .bias = call.weights[bias_],
                               .residual = residual,
                               .output = output});
}

void Linear::backward(const BlockCall& call, const Tensor& output_grad, const Tensor& input,
                      const Tensor& input_grad) const {
  if (const Tensor bias = bias_grad(call); !bias.empty()) call.kernels.bias_backward(output_grad, bias);
  backward_without_bias(call, output_grad, input, input_grad);
}

void Linear::backward_without_bias(const BlockCall& call, const Tensor& output_grad, const Tensor& input,
                                   const Tensor& input_grad) const {
  call.kernels.linear_backward({.output_grad = output_grad,
                                .input = input,
                                .weight = call.weights[weight_],
                                .input_grad = input_grad,
                                .weight_grad = call.gradients[weight_]});
}

}  // namespace trainer
