#include "trainer/nn/linear.h"

#include <algorithm>

namespace trainer {
namespace {

// The casts of a narrower matmul take longer than FP8 saves.
constexpr int64_t kLeastFp8Width = 128;

// Each tensor-parallel rank's part must have whole vectors both ways.
bool suits_fp8(const ModelOptions& options, const LinearSpec& spec) {
  int64_t outputs = 0;
  for (const LinearSpec::Part& part : spec.parts) outputs += part.outputs;
  const auto is_whole = [&](int64_t width, Split split) {
    return width % (kFp8Multiple * (spec.split == split ? options.share.ranks : 1)) == 0;
  };
  return options.fp8 && !options.is_teacher && spec.split != Split::kReplicated &&
         std::min(outputs, spec.inputs) >= kLeastFp8Width && is_whole(outputs, Split::kRows) &&
         is_whole(spec.inputs, Split::kColumns);
}

}  // namespace

void backward_into_sum(const BlockCall& call, const LinearMatmuls& matmuls, const LinearBackward& args,
                       const Tensor& own_input_grad, const LinearMatmuls::Rounded& rounded) {
  matmuls.backward(args, rounded, [&] {
    call.group.join_gather();
    call.group.start_sum(own_input_grad);
  });
  call.group.join_sum();
}

Tensor expanded_weight(const BlockCall& call, const Storage& weight, DType precision) {
  if (weight.nf4_group == 0) return call.weights[weight];
  const Nf4Layout stored = call.weights.nf4(weight);
  const Tensor expanded = Arena(call.linear_scratch).take(precision, weight.rows, weight.cols);
  call.kernels.dequantize({stored.codes, stored.scales, weight.nf4_group, expanded});
  return expanded;
}

int64_t expanded_bytes(const Storage& weight, DType precision) {
  return weight.nf4_group > 0 ? round_up(weight.rows * weight.cols * size_of(precision), Arena::kAlignment)
                              : 0;
}

Linear::Linear(ParameterTable& table, size_t segment, const LinearSpec& spec)
    : split_(spec.split),
      precision_(table.options().precision),
      fp8_(suits_fp8(table.options(), spec)),
      gathers_input_(spec.split == Split::kRows && table.options().share.sequence) {
  std::vector<Parameter> weights;
  std::vector<Parameter> biases;
  for (const auto& [name, outputs] : spec.parts) {
    weights.push_back({.name = name + ".weight",
                       .shape = {outputs, spec.inputs},
                       .initial_deviation = spec.deviation,
                       .decay = true,
                       .split = spec.split,
                       .hidden = spec.split != Split::kReplicated,
                       .fp8 = fp8_});
    biases.push_back({.name = name + ".bias",
                      .shape = {outputs},
                      .split = spec.split == Split::kRows ? Split::kRows : Split::kReplicated,
                      .partial_gradient = spec.split == Split::kColumns && table.options().share.sequence});
  }
  weight_ = table.add(segment, weights);
  if (spec.bias) bias_ = table.add(segment, biases);
  adapters_ = Adapters(table, segment, spec);
}

// A weight that is rounded at each use is needed in only one order. It lies after its expansion from NF4.
struct Linear::RoundedWeight {
  RoundedWeight(Arena& arena, const Linear& linear) {
    arena.take_bytes(expanded_bytes(linear.weight_, linear.precision_));
    codes = arena.take(DType::kU8, linear.weight_.rows, linear.weight_.cols);
    scale = arena.take(DType::kF32, 1);
  }

  Tensor codes;
  Tensor scale;
};

// The weight is used up before the adapters run, so they take turns in the same bytes.
int64_t Linear::scratch_bytes(const BatchShape& shape) const {
  const int64_t own = fp8_ ? layout_bytes<RoundedWeight>(*this) +
                                 LinearMatmuls::fp8_scratch_bytes(shape.rows(), weight_.rows, weight_.cols)
                           : expanded_bytes(weight_, precision_);
  return std::max(own, adapters_.scratch_bytes(shape.rows()));
}

// A scale is that of all the rows, so rows that are gathered are rounded after that.
OperandForms Linear::input_forms() const {
  if (!fp8_ || gathers_input_) return {};
  return {.values = !adapters_.empty(), .codes = true, .transposed = weight_.trainable};
}

OperandForms Linear::gradient_forms(bool sums_bias) const {
  if (!fp8_) return {};
  return {.values = !adapters_.empty() || (bias_.rows > 0 && bias_.trainable && !sums_bias),
          .codes = true,
          .transposed = weight_.trainable,
          .format = Fp8Format::kE5M2};
}

LinearMatmuls Linear::matmuls(const BlockCall& call, const Tensor& weight, bool transposed) const {
  if (!uses_fp8(call)) return LinearMatmuls(call.kernels);
  Arena arena(call.linear_scratch);
  const RoundedWeight own(arena, *this);
  const Tensor rest = call.linear_scratch.slice(arena.used(), call.linear_scratch.size() - arena.used());
  Fp8Codes rounded;
  if (weight_.fp8_index >= 0 && !call.fp8_weights.empty()) rounded = call.fp8_weights[weight_.fp8_index];
  if (rounded.empty()) {
    (transposed ? rounded.transposed : rounded.codes) =
        transposed ? own.codes.reshape(weight.cols, weight.rows) : own.codes;
    rounded.scale = own.scale;
    call.kernels.fp8().cast(weight, rounded);
  }
  return {call.kernels, transposed ? rounded.transposed_matrix() : rounded.matrix(), rest};
}

void Linear::forward(const BlockCall& call, const Operand& input, const Tensor& output,
                     const Tensor& residual) const {
  const LinearForward args{input.values, weight(call), call.weights[bias_], residual, output};
  if (split_ == Split::kColumns && call.group.is_split()) return forward_into_stream(call, input, args);
  forward_from_stream(call, input, args);
}

// This also serves a layer that no tensor group splits.
void Linear::forward_from_stream(const BlockCall& call, const Operand& input, LinearForward args) const {
  const bool gathers = split_ == Split::kRows && call.group.splits_rows();
  const LinearMatmuls prepared = matmuls(call, args.weight, false);
  if (gathers && runs_in_parts(call)) {
    return call.group.gather_in_parts(input.values, [&](int64_t first, const Tensor& rows) {
      prepared.forward({.input = rows,
                        .weight = args.weight,
                        .bias = args.bias,
                        .output = args.output.slice_rows(first, rows.rows)});
    });
  }
  if (gathers) args.input = call.group.gather(input.values);
  prepared.forward(args, input.rounded);
  adapters_.forward(call, call.dropout({}), args.input, args.output);
}

void Linear::forward_into_stream(const BlockCall& call, const Operand& input,
                                 const LinearForward& args) const {
  const LinearMatmuls prepared = matmuls(call, args.weight, false);
  const auto write_term = [&](int64_t first, const Tensor& term) {
    const Operand rows = input.slice_rows(first, term.rows);
    prepared.forward({.input = rows.values, .weight = args.weight, .output = term}, rows.rounded);
  };
  if (runs_in_parts(call)) {
    call.group.sum_in_parts(call.kernels, args.output, write_term);
  } else {
    write_term(0, call.group.term_for(args.output));
    adapters_.forward(call, call.dropout({}), args.input, call.group.term_for(args.output));
    call.group.sum(args.output);
  }
  if (!args.bias.empty() || !args.residual.empty())
    call.kernels.add_bias_and_residual(args.output, args.bias, {}, args.residual, args.output);
}

void Linear::forward_with_gelu(const BlockCall& call, const Tensor& input, const Tensor& output,
                               const Tensor& gelu) const {
  call.kernels.linear_forward({input, call.weights[weight_], call.weights[bias_], {}, output, gelu});
}

void Linear::backward_through_gelu(const BlockCall& call, const Tensor& output_grad, const Tensor& input,
                                   const Tensor& gelu_input, const Tensor& gelu_input_grad) const {
  call.kernels.linear_backward({output_grad, input, call.weights[weight_], gelu_input_grad,
                                call.gradient(weight_), bias_grad(call), gelu_input});
}

void Linear::backward(const BlockCall& call, const Tensor& output_grad, const Operand& input,
                      const Tensor& input_grad) const {
  const Tensor bias = bias_grad(call);
  if (is_one_call(call)) {
    return call.kernels.linear_backward(
        {output_grad, input.values, call.weights[weight_], input_grad, call.gradient(weight_), bias});
  }
  if (!bias.empty()) call.kernels.bias_backward(output_grad, bias);
  backward_without_bias(call, output_grad, input, input_grad);
}

void Linear::backward_without_bias(const BlockCall& call, const Operand& output_grad, const Operand& input,
                                   const Tensor& input_grad) const {
  LinearBackward args{output_grad.values, input.values, weight(call), input_grad, call.gradient(weight_)};
  const bool gathers_grad = split_ == Split::kColumns && call.group.splits_rows();
  const LinearMatmuls prepared = matmuls(call, args.weight, true);
  const LinearMatmuls::Rounded rounded{input.rounded, output_grad.rounded};
  if (gathers_grad && runs_in_parts(call)) {
    call.group.gather_in_parts(output_grad.values, [&](int64_t first, const Tensor& rows) {
      prepared.backward(
          {.output_grad = rows, .weight = args.weight, .input_grad = input_grad.slice_rows(first, rows.rows)},
          rounded);
    });
    if (weight_.trainable)
      prepared.backward(
          {call.group.gathered(output_grad.values), args.input, args.weight, {}, args.weight_grad}, rounded);
    return;
  }
  if (gathers_grad) args.output_grad = call.group.gather(output_grad.values);
  if (split_ == Split::kRows) {
    if (weight_.trainable || !adapters_.empty()) args.input = call.group.start_gather(input.values);
    args.input_grad = call.group.term_for(input_grad);
    if (adapters_.empty()) return backward_into_sum(call, prepared, args, input_grad, rounded);
    call.group.join_gather();
  }
  prepared.backward(args, rounded);
  adapters_.backward(call, call.dropout({}), args.output_grad, args.input, args.input_grad);
  if (split_ == Split::kRows) call.group.sum(input_grad);
}

}  // namespace trainer
