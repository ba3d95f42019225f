#include "trainer/nn/attention.h"

#include <algorithm>

#include "core/arena.h"

namespace trainer {
namespace {

int64_t query_width(const AttentionShape& shape) { return shape.heads * shape.head_size; }
int64_t key_width(const AttentionShape& shape) { return shape.kv_heads * shape.head_size; }

// All heads share one weight, so each tensor-parallel rank finds only a part of its gradient.
Storage add_head_norm(ParameterTable& table, const BranchSite& site, const AttentionSpec& spec,
                      const std::string& name) {
  if (!spec.qk_norm) return {};
  return table.add(site.segment, {{.name = site.prefix + name + ".weight",
                                   .shape = {spec.head_size},
                                   .initial_mean = 1,
                                   .partial_gradient = true}});
}

}  // namespace

struct AttentionBranch::Activations {
  Activations(Arena& arena, const AttentionBranch& branch, const BatchShape& shape) {
    const AttentionShape heads = branch.attention_shape(shape);
    qkv = arena.take(branch.precision_, shape.rows(), heads.qkv_width());
    if (branch.spec_.qk_norm)
      unnormalized = arena.take(branch.precision_, shape.rows(), query_width(heads) + key_width(heads));
    attended = arena.take(branch.precision_, shape.rows(), query_width(heads));
    log_sum_exp = arena.take(DType::kF32, heads.batch * heads.heads, heads.length);
  }

  Tensor qkv;           // [N, qkv_width]
  Tensor unnormalized;  // [N, query_width + key_width]: before QK-norm
  Tensor attended;      // [N, query_width]
  Tensor log_sum_exp;   // [B * heads, T]
};

// The gradients of `attended` and of the input are never alive together, so they share their memory.
struct AttentionBranch::Gradients {
  Gradients(Arena& arena, const AttentionBranch& branch, const BatchShape& shape) {
    const AttentionShape heads = branch.attention_shape(shape);
    const Tensor shared =
        arena.take(branch.precision_, shape.rows(), std::max(branch.width_, query_width(heads)));
    attended = shared.reshape(shape.rows(), query_width(heads));
    input = shared.reshape(branch.share_.stream_rows(shape), branch.width_);
    qkv = arena.take(branch.precision_, shape.rows(), heads.qkv_width());
  }

  Tensor attended;
  Tensor qkv;
  Tensor input;
};

AttentionBranch::AttentionBranch(ParameterTable& table, const BranchSite& site, const AttentionSpec& spec,
                                 float epsilon)
    : spec_(spec),
      epsilon_(epsilon),
      width_(site.width),
      precision_(table.options().precision),
      share_(table.options().share),
      cache_tokens_(table.options().cache_tokens),
      qkv_(table, site.segment,
           {.parts = {{site.prefix + "query", spec.heads * spec.head_size},
                      {site.prefix + "key", spec.kv_heads * spec.head_size},
                      {site.prefix + "value", spec.kv_heads * spec.head_size}},
            .inputs = site.width,
            .bias = spec.qkv_bias,
            .split = Split::kRows}),
      query_norm_(add_head_norm(table, site, spec, "query_norm")),
      key_norm_(add_head_norm(table, site, spec, "key_norm")),
      output_(table, site.segment,
              {.parts = {{site.prefix + "attention_output", site.width}},
               .inputs = spec.heads * spec.head_size,
               .bias = spec.output_bias,
               .split = Split::kColumns,
               .deviation = site.output_deviation}),
      dropout_(table.options().attention_dropout,
               {table.options().seed, Purpose::kAttentionDropout, site.layer}) {}

AttentionShape AttentionBranch::attention_shape(const BatchShape& shape) const {
  return {shape.samples, shape.length, spec_.heads / share_.ranks, spec_.kv_heads / share_.ranks,
          spec_.head_size};
}

BranchNeeds AttentionBranch::needs(const BatchShape& shape) const {
  const AttentionShape longest = attention_shape({shape.samples, std::max(shape.length, cache_tokens_)});
  return {.costly_bytes = layout_bytes<Activations>(*this, shape),
          .gradient_bytes = layout_bytes<Gradients>(*this, shape),
          .cache_bytes = cache_tokens_ * 2 * key_width(longest) * size_of(precision_),
          .linear_bytes = std::max(qkv_.scratch_bytes(shape), output_.scratch_bytes(shape)),
          .max_width = longest.qkv_width(),
          .attention = longest};
}

Rotary AttentionBranch::rotary(const BlockCall& call, const Activations& values) const {
  return {.shape = attention_shape(call.shape),
          .frequencies = spec_.rotary_frequencies,
          .qkv = values.qkv,
          .document_starts = call.mask.document_starts,
          .first_position = call.past,
          .query_weight = call.weights[query_norm_],
          .key_weight = call.weights[key_norm_],
          .epsilon = epsilon_,
          .unnormalized = values.unnormalized};
}

Attention AttentionBranch::attention(const BlockCall& call, const Activations& values) const {
  const AttentionShape shape = attention_shape(call.shape);
  return {.shape = shape,
          .qkv = values.qkv,
          .dropout = call.dropout(dropout_),
          .output = values.attended,
          .log_sum_exp = values.log_sum_exp,
          .document_starts = call.mask.document_starts,
          .lengths = call.mask.lengths,
          .first_head = share_.rank * shape.heads};
}

void AttentionBranch::forward_saved(const BlockCall& call, const BranchMemory& memory,
                                    const Tensor& input) const {
  const auto values = lay_out<Activations>(memory.costly, *this, call.shape);
  qkv_.forward(call, input, values.qkv);
  if (!spec_.rotary_frequencies.empty()) call.kernels.rotary_forward(rotary(call, values));
  if (call.mode != RunMode::kDecode) return call.kernels.attention_forward(attention(call, values));
  const AttentionShape shape = attention_shape(call.shape);
  const Tensor cache = Arena(memory.cache).take(precision_, cache_tokens_, 2 * key_width(shape));
  call.kernels.cached_attention(
      {shape, values.qkv, cache.slice_rows(0, call.past + shape.length), call.past, values.attended});
}

void AttentionBranch::project(const BlockCall& call, const BranchMemory& memory, const Tensor& output,
                              const Tensor& residual) const {
  output_.forward(call, lay_out<Activations>(memory.costly, *this, call.shape).attended, output, residual);
}

Tensor AttentionBranch::backward(const BlockCall& call, const BranchMemory& memory, const Tensor& input,
                                 const Tensor& output_grad) const {
  const auto values = lay_out<Activations>(memory.costly, *this, call.shape);
  const auto grads = lay_out<Gradients>(memory.gradients, *this, call.shape);
  output_.backward(call, output_grad, values.attended, grads.attended);
  call.kernels.attention_backward(attention(call, values), grads.attended, grads.qkv);
  if (!spec_.rotary_frequencies.empty()) {
    call.kernels.rotary_backward(rotary(call, values), grads.qkv, call.gradient(query_norm_),
                                 call.gradient(key_norm_));
  }
  qkv_.backward(call, grads.qkv, input, grads.input);
  return grads.input;
}

}  // namespace trainer
