#include "trainer/model/layer.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "trainer/data/padded_batch.h"
#include "trainer/model/text_input.h"

namespace trainer {

// The specs of one layer's parts.
struct Layer::Parts {
  const ModelSpec& spec;
  const ModelOptions& options;
  uint16_t index;
  LayerShape shape = layer_shape(spec, {});  // Of the whole layer.

  std::string name(std::string_view part) const { return fmt::format("layers.{}.{}", index, part); }

  LinearSpec out_of_residual(std::vector<LinearSpec::Part> parts, bool bias) const {
    return {.parts = std::move(parts), .inputs = shape.width, .bias = bias, .split = Split::kRows};
  }

  // It starts smaller, since 2 * layers of them add up there.
  LinearSpec into_residual(std::string_view part, int64_t inputs, bool bias) const {
    const float deviation = kInitialDeviation / std::sqrt(2.0F * static_cast<float>(spec.num_layers));
    return {.parts = {{name(part), shape.width}},
            .inputs = inputs,
            .bias = bias,
            .split = Split::kColumns,
            .deviation = options.zero_init_outputs ? 0 : deviation};
  }

  LinearSpec qkv() const {
    return out_of_residual({{name("query"), shape.query_width()},
                            {name("key"), shape.key_width()},
                            {name("value"), shape.key_width()}},
                           spec.has_attention_bias() || architecture_of(spec).qkv_bias);
  }
  LinearSpec attention_output() const {
    return into_residual("attention_output", shape.query_width(), spec.has_attention_bias());
  }
  LinearSpec up() const {
    std::vector<LinearSpec::Part> parts = {{name("up"), shape.ffn_width}};
    if (spec.activation == Activation::kSwiGlu) parts.insert(parts.begin(), {name("gate"), shape.ffn_width});
    return out_of_residual(std::move(parts), spec.bias);
  }
  LinearSpec down() const { return into_residual("down", shape.ffn_width, spec.bias); }

  // All heads share it.
  Storage add_head_norm(ParameterTable& table, size_t segment, std::string_view part) const {
    if (!architecture_of(spec).qk_norm) return {};
    return table.add(segment, {{.name = name(part) + ".weight",
                                .shape = {shape.attention.head_size},
                                .initial_mean = 1,
                                .partial_gradient = true}});
  }
};

Layer::Layer(ParameterTable& table, const ModelSpec& spec, const ModelOptions& options, uint16_t index)
    : Layer(table, Parts{spec, options, index}) {}

Layer::Layer(ParameterTable& table, const Parts& parts)
    : architecture_(architecture_of(parts.spec)),
      spec_(parts.spec),
      options_(parts.options),
      shape_(layer_shape(spec_, options_)),
      frequencies_(rotary_frequencies(spec_)),
      segment_(table.add_segment()),
      attention_norm_(table, segment_, parts.name("attention_norm"), spec_),
      qkv_(table, segment_, parts.qkv()),
      query_norm_(parts.add_head_norm(table, segment_, "query_norm")),
      key_norm_(parts.add_head_norm(table, segment_, "key_norm")),
      attention_output_(table, segment_, parts.attention_output()),
      ffn_norm_(table, segment_, parts.name("ffn_norm"), spec_),
      up_(table, segment_, parts.up()),
      down_(table, segment_, parts.down()),
      attention_mask_(options_.attention_dropout, {options_.seed, Purpose::kAttentionDropout, parts.index}),
      attention_output_mask_(options_.dropout,
                             {options_.seed, Purpose::kAttentionOutputDropout, parts.index}),
      ffn_mask_(options_.dropout, {options_.seed, Purpose::kFeedForwardDropout, parts.index}) {}

BlockNeeds Layer::needs() const {
  Arena saved;
  Arena scratch;
  [[maybe_unused]] const LayerMemory counted(saved, scratch, shape_, options_, architecture_.qk_norm);
  // Each of the four matmuls takes a gather or a scatter each way. With sequence parallelism, two gather
  // their input again, and recomputing stops between the last gather and its scatter.
  const bool sequence = options_.share.sequence;
  const int64_t exchanges = (sequence ? 10 : 8) + (options_.recompute != Recompute::kFull ? 0
                                                   : sequence                             ? 3
                                                                                          : 2);
  const int64_t element = size_of(options_.precision);
  return {{segment_},
          saved.used(),
          scratch.used(),
          2 * shape_.key_width() * element,
          exchanges * shape_.rows() * shape_.width * element};
}

LayerMemory Layer::memory(const BlockCall& call) const {
  Arena saved(call.saved);
  Arena scratch(call.scratch);
  return {saved, scratch, shape_, options_, architecture_.qk_norm};
}

Rotary Layer::rotary(const BlockCall& call, const LayerActivations& values) const {
  return {.shape = shape_.attention,
          .frequencies = frequencies_,
          .qkv = values.qkv,
          .document_starts = document_starts(call, options_),
          .first_position = call.past,
          .query_weight = call.weights[query_norm_],
          .key_weight = call.weights[key_norm_],
          .epsilon = static_cast<float>(spec_.norm_epsilon),
          .unnormalized = values.unnormalized};
}

Attention Layer::attention(const BlockCall& call, const LayerActivations& values) const {
  return {.shape = shape_.attention,
          .qkv = values.qkv,
          .dropout = call.dropout(attention_mask_),
          .output = values.attended,
          .log_sum_exp = values.log_sum_exp,
          .document_starts = document_starts(call, options_),
          .lengths = architecture_.causal
                         ? Tensor{}
                         : lay_out<PaddedBatch>(call.batch.payload, shape_.attention.batch).lengths,
          .first_head = options_.share.rank * shape_.attention.heads};
}

Dropout Layer::stream_dropout(const BlockCall& call, const DropoutMask& mask) const {
  Dropout dropout = call.dropout(mask);
  if (options_.share.sequence) {
    dropout.length = options_.seq_length;
    dropout.first_row = options_.share.rank * shape_.stream_rows;
  }
  return dropout;
}

Tensor Layer::branch_gradient(const BlockCall& call, const DropoutMask& mask, const Tensor& buffer) const {
  if (!mask.active()) return call.grad;
  call.kernels.add_bias_and_residual(call.grad, {}, stream_dropout(call, mask), {}, buffer);
  return buffer;
}

void Layer::attend(const BlockCall& call, const LayerActivations& values) const {
  if (architecture_.rotary) call.kernels.rotary_forward(rotary(call, values));
  if (call.cache.empty()) return call.kernels.attention_forward(attention(call, values));
  const Tensor cache =
      Arena(call.cache).take(options_.precision, call.past + shape_.rows(), 2 * shape_.key_width());
  call.kernels.cached_attention({shape_.attention, values.qkv, cache, call.past, values.attended});
}

void Layer::activate(const BlockCall& call, const LayerActivations& values) const {
  attention_norm_.forward(call, call.input, values.attention_input);
  qkv_.forward(call, values.attention_input.values, values.qkv);
  attend(call, values);
  attention_output_.forward(call, values.attended, values.residual);

  ffn_norm_.add_and_forward(call, call.input, values.residual, stream_dropout(call, attention_output_mask_),
                            values.ffn_input);
  up_.forward(call, values.ffn_input.values, values.expanded);
  call.kernels.activation_forward(spec_.activation, values.expanded, values.activated);
}

void Layer::forward(const BlockCall& call) const {
  const LayerActivations values = memory(call).values;
  activate(call, values);
  if (const Dropout dropout = stream_dropout(call, ffn_mask_); dropout.mask.active()) {
    down_.forward(call, values.activated, call.output);
    call.kernels.add_bias_and_residual(call.output, {}, dropout, values.residual, call.output);
  } else {
    down_.forward(call, values.activated, call.output, values.residual);
  }
}

void Layer::recompute(const BlockCall& call, const LayerActivations& values) const {
  if (options_.recompute == Recompute::kFull) activate(call, values);
  if (options_.recompute != Recompute::kSelective) return;
  attention_norm_.forward(call, call.input, values.attention_input);
  ffn_norm_.forward(call, values.residual, values.ffn_input);
  call.kernels.activation_forward(spec_.activation, values.expanded, values.activated);
}

void Layer::backward(const BlockCall& call) const {
  const auto [values, grads] = memory(call);
  recompute(call, values);

  down_.backward(call, branch_gradient(call, ffn_mask_, grads.branch), values.activated, grads.activated);
  call.kernels.activation_backward(spec_.activation, values.expanded, grads.activated, grads.expanded,
                                   up_.bias_grad(call));
  up_.backward_without_bias(call, grads.expanded, values.ffn_input.values, grads.normalized);
  ffn_norm_.backward(call, grads.normalized, values.residual, values.ffn_input, call.grad);

  attention_output_.backward(call, branch_gradient(call, attention_output_mask_, grads.branch),
                             values.attended, grads.attended);
  call.kernels.attention_backward(attention(call, values), grads.attended, grads.qkv);
  if (architecture_.rotary) {
    call.kernels.rotary_backward(rotary(call, values), grads.qkv, call.gradients[query_norm_],
                                 call.gradients[key_norm_]);
  }
  qkv_.backward(call, grads.qkv, values.attention_input.values, grads.normalized);
  attention_norm_.backward(call, grads.normalized, call.input, values.attention_input, call.grad);
}

}  // namespace trainer
