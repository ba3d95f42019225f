#include "trainer/nn/norm.h"

namespace trainer {

Norm::Norm(ParameterTable& table, size_t segment, const std::string& name, int64_t width,
           const NormSpec& spec, Rows rows)
    : spec_(spec) {
  const bool partial = rows == Rows::kHeads || table.options().share.sequence;
  weight_ = table.add(segment, {{.name = name + ".weight",
                                 .shape = {width},
                                 .initial_mean = 1 - spec.gain_offset,
                                 .partial_gradient = partial}});
  if (spec.bias)
    bias_ = table.add(segment, {{.name = name + ".bias", .shape = {width}, .partial_gradient = partial}});
}

void Norm::forward(const BlockCall& call, const Tensor& input, const Normalized& output) const {
  add_and_forward(call, input, {}, {}, output);
}

void Norm::add_and_forward(const BlockCall& call, const Tensor& residual, const Tensor& branch,
                           const Dropout& dropout, const Normalized& output) const {
  const NormForward args{.input = residual,
                         .branch = branch,
                         .dropout = dropout,
                         .weight = call.weights[weight_],
                         .bias = call.weights[bias_],
                         .epsilon = spec_.epsilon,
                         .sum = branch,
                         .output = output.values,
                         .stats = output.stats,
                         .kind = spec_.kind,
                         .gain_offset = spec_.gain_offset};
  if (output.rounded.empty()) return call.kernels.norm_forward(args);
  call.kernels.fp8().norm_forward(args, output.rounded);
}

void Norm::backward(const BlockCall& call, const Tensor& output_grad, const Tensor& input,
                    const Normalized& output, const Tensor& input_grad, const Tensor& residual_grad) const {
  call.kernels.norm_backward({.output_grad = output_grad,
                              .input = input,
                              .stats = output.stats,
                              .weight = call.weights[weight_],
                              .residual_grad = residual_grad,
                              .input_grad = input_grad,
                              .weight_grad = call.gradient(weight_),
                              .bias_grad = call.gradient(bias_),
                              .kind = spec_.kind,
                              .gain_offset = spec_.gain_offset});
}

}  // namespace trainer
