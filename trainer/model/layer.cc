#include "trainer/model/layer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace trainer {
namespace {

std::string name_in_layer(uint16_t index, std::string_view name) {
  return fmt::format("layers.{}.{}", index, name);
}

// A projection into the residual stream starts smaller, since 2 * layers of them add up there.
LinearSpec into_residual(std::string name, int64_t inputs, const ModelSpec& spec) {
  return {.names = {std::move(name)},
          .outputs = spec.hidden_size,
          .inputs = inputs,
          .bias = spec.bias,
          .split = Split::kColumns,
          .deviation = kInitialDeviation / std::sqrt(2.0F * static_cast<float>(spec.num_layers))};
}

LinearSpec out_of_residual(std::vector<std::string> names, int64_t outputs, const ModelSpec& spec) {
  return {.names = std::move(names),
          .outputs = outputs,
          .inputs = spec.hidden_size,
          .bias = spec.bias,
          .split = Split::kRows};
}

// The gradient of a branch that joined the residual stream through `mask`.
Tensor branch_gradient(const BlockCall& call, const DropoutMask& mask, const Tensor& buffer) {
  if (!mask.active()) return call.grad;
  call.kernels.dropout(call.grad, call.dropout(mask), {}, buffer);
  return buffer;
}

}  // namespace

AttentionShape attention_shape(const ModelSpec& spec, const ModelOptions& options) {
  return {.batch = options.micro_batch_size,
          .length = options.seq_length,
          .heads = spec.num_attention_heads,
          .kv_heads = spec.num_attention_heads,
          .head_size = spec.hidden_size / spec.num_attention_heads};
}

struct Layer::Saved {
  Saved(Arena& arena, const ModelSpec& spec, const ModelOptions& options)
      : attention_input(arena, options.precision, options.rows(), spec.hidden_size),
        qkv(arena.take(options.precision, options.rows(), attention_shape(spec, options).qkv_width())),
        attended(arena.take(options.precision, options.rows(), spec.hidden_size)),
        log_sum_exp(
            arena.take(DType::kF32, options.micro_batch_size * spec.num_attention_heads, options.seq_length)),
        residual(arena.take(options.precision, options.rows(), spec.hidden_size)),
        ffn_input(arena, options.precision, options.rows(), spec.hidden_size),
        expanded(arena.take(options.precision, options.rows(), spec.ffn_hidden_size)),
        activated(arena.take(options.precision, options.rows(), spec.ffn_hidden_size)) {}

  Normalized attention_input;
  Tensor qkv;          // [N, 3C]
  Tensor attended;     // [N, C]
  Tensor log_sum_exp;  // [B * heads, T]
  Tensor residual;     // [N, C]: the stream between the two branches
  Normalized ffn_input;
  Tensor expanded;   // [N, F]
  Tensor activated;  // [N, F]
};

struct Layer::Scratch {
  Scratch(Arena& arena, const ModelSpec& spec, const ModelOptions& options)
      : branch(arena.take(options.precision, options.rows(), spec.hidden_size)),
        narrow(arena.take(options.precision, options.rows(), spec.hidden_size)) {
    const int64_t qkv_width = attention_shape(spec, options).qkv_width();
    const Tensor wide =
        arena.take(options.precision, options.rows(), std::max(qkv_width, spec.ffn_hidden_size));
    qkv = wide.reshape(options.rows(), qkv_width);
    ffn = wide.reshape(options.rows(), spec.ffn_hidden_size);
  }

  Tensor branch;  // [N, C]
  Tensor narrow;  // [N, C]
  Tensor qkv;     // [N, 3C]
  Tensor ffn;     // [N, F], in the same memory
};

Layer::Layer(ParameterTable& table, const ModelSpec& spec, const ModelOptions& options, uint16_t index)
    : spec_(spec),
      options_(options),
      segment_(table.add_segment()),
      attention_norm_(table, segment_, name_in_layer(index, "attention_norm"), spec),
      qkv_(table, segment_,
           out_of_residual(
               {name_in_layer(index, "query"), name_in_layer(index, "key"), name_in_layer(index, "value")},
               spec.hidden_size, spec)),
      attention_output_(table, segment_,
                        into_residual(name_in_layer(index, "attention_output"), spec.hidden_size, spec)),
      ffn_norm_(table, segment_, name_in_layer(index, "ffn_norm"), spec),
      up_(table, segment_, out_of_residual({name_in_layer(index, "up")}, spec.ffn_hidden_size, spec)),
      down_(table, segment_, into_residual(name_in_layer(index, "down"), spec.ffn_hidden_size, spec)),
      attention_mask_(options.attention_dropout, {options.seed, Purpose::kAttentionDropout, index}),
      attention_output_mask_(options.dropout, {options.seed, Purpose::kAttentionOutputDropout, index}),
      ffn_mask_(options.dropout, {options.seed, Purpose::kFeedForwardDropout, index}) {}

BlockNeeds Layer::needs() const {
  return {{segment_}, layout_bytes<Saved>(spec_, options_), layout_bytes<Scratch>(spec_, options_)};
}

Attention Layer::attention(const BlockCall& call, const Saved& saved) const {
  return {.shape = attention_shape(spec_, options_),
          .qkv = saved.qkv,
          .dropout = call.dropout(attention_mask_),
          .output = saved.attended,
          .log_sum_exp = saved.log_sum_exp};
}

void Layer::forward(const BlockCall& call) const {
  const auto saved = lay_out<Saved>(call.saved, spec_, options_);

  attention_norm_.forward(call, call.input, saved.attention_input);
  qkv_.forward(call, saved.attention_input.values, saved.qkv);
  call.kernels.attention_forward(attention(call, saved));
  attention_output_.forward(call, saved.attended, saved.residual);

  ffn_norm_.add_and_forward(call, call.input, saved.residual, call.dropout(attention_output_mask_),
                            saved.ffn_input);
  up_.forward(call, saved.ffn_input.values, saved.expanded);
  call.kernels.gelu_forward(saved.expanded, saved.activated);
  if (const Dropout dropout = call.dropout(ffn_mask_); dropout.mask.active()) {
    down_.forward(call, saved.activated, call.output);
    call.kernels.dropout(call.output, dropout, saved.residual, call.output);
  } else {
    down_.forward(call, saved.activated, call.output, saved.residual);
  }
}

void Layer::backward(const BlockCall& call) const {
  const auto saved = lay_out<Saved>(call.saved, spec_, options_);
  const auto grads = lay_out<Scratch>(call.scratch, spec_, options_);

  down_.backward(call, branch_gradient(call, ffn_mask_, grads.branch), saved.activated, grads.ffn);
  call.kernels.gelu_backward(saved.expanded, grads.ffn, up_.bias_grad(call));
  up_.backward_without_bias(call, grads.ffn, saved.ffn_input.values, grads.narrow);
  ffn_norm_.backward(call, grads.narrow, saved.residual, saved.ffn_input, call.grad);

  attention_output_.backward(call, branch_gradient(call, attention_output_mask_, grads.branch),
                             saved.attended, grads.narrow);
  call.kernels.attention_backward(attention(call, saved), grads.narrow, grads.qkv);
  qkv_.backward(call, grads.qkv, saved.attention_input.values, grads.narrow);
  attention_norm_.backward(call, grads.narrow, call.input, saved.attention_input, call.grad);
}

}  // namespace trainer
