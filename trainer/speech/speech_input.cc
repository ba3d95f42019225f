#include "trainer/speech/speech_input.h"

#include <cmath>

#include "core/speech_kernels.h"

namespace trainer {

struct SpeechInput::Saved {
  Saved(Arena& arena, const SpeechInput& block, const BatchShape& shape)
      : unfolded(arena.take(block.precision_, shape.rows(), block.spec_.front_end.inputs())),
        convolved(arena.take(block.precision_, shape.rows(), block.spec_.hidden_size)) {}

  Tensor unfolded;   // [N, kernel * F]
  Tensor convolved;  // [N, C]
};

SpeechInput::SpeechInput(ParameterTable& table, const ModelSpec& spec, const SpeechBounds& bounds,
                         const SpecAugment& augment)
    : spec_(spec),
      precision_(table.options().precision),
      bounds_(bounds),
      augment_(augment),
      segment_(table.add_segment()),
      convolution_(table, segment_,
                   {.parts = {{"front_end", spec.hidden_size}},
                    .inputs = spec.front_end.inputs(),
                    .bias = spec.bias,
                    .split = Split::kReplicated,
                    .deviation = 1 / std::sqrt(3.0F * static_cast<float>(spec.front_end.inputs()))}),
      mask_(table.options().dropout, {table.options().seed, Purpose::kEmbeddingDropout}) {}

BlockNeeds SpeechInput::needs(const BatchShape& shape) const {
  return {.saved_bytes = layout_bytes<Saved>(*this, shape),
          .kernels = {.max_width = spec_.front_end.inputs()}};
}

void SpeechInput::forward(const BlockCall& call) const {
  const auto batch = lay_out<SpeechBatch>(call.batch.payload, call.shape.samples, bounds_);
  const auto saved = lay_out<Saved>(call.saved, *this, call.shape);
  call.kernels.speech().unfold({.features = batch.features,
                                .frame_starts = batch.frame_starts,
                                .kernel = spec_.front_end.kernel,
                                .stride = spec_.front_end.stride,
                                .augment = augment_,
                                .samples = call.training() ? call.batch.positions : Tensor{},
                                .update = call.update,
                                .output = saved.unfolded});
  convolution_.forward(call, saved.unfolded, saved.convolved);
  call.kernels.activation_forward(Activation::kGelu, saved.convolved, call.output);
  if (const Dropout dropout = call.dropout(mask_); dropout.mask.active()) {
    call.kernels.add_bias_and_residual(call.output, {}, dropout, {}, call.output);
  }
}

void SpeechInput::backward(const BlockCall& call) const {
  const auto saved = lay_out<Saved>(call.saved, *this, call.shape);
  if (mask_.active()) call.kernels.add_bias_and_residual(call.grad, {}, call.dropout(mask_), {}, call.grad);
  call.kernels.activation_backward(Activation::kGelu, saved.convolved, call.grad, call.grad,
                                   convolution_.bias_grad(call));
  convolution_.backward_without_bias(call, call.grad, saved.unfolded, {});
}

}  // namespace trainer
