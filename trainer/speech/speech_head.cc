#include "trainer/speech/speech_head.h"

#include <algorithm>

#include "core/speech_kernels.h"
#include "trainer/model/linear.h"

namespace trainer {
namespace {

// Rows of logits are whole 16-byte vectors, as tensor cores want them.
constexpr int64_t kClassMultiple = 8;

}  // namespace

struct SpeechHead::Saved {
  Saved(Arena& arena, const ModelOptions& options, const Storage& weight)
      : hidden(arena, options.precision, options.rows(), weight.cols),
        logits(arena.take(options.precision, options.rows(), weight.rows)) {}

  Normalized hidden;
  Tensor logits;  // [N, padded V]; in training, forward leaves their gradient here
};

struct SpeechHead::Scratch {
  Scratch(Arena& arena, const ModelOptions& options, int64_t classes, int64_t labels)
      : row_totals(arena.take(DType::kF64, options.rows())),
        lattice(arena.take(DType::kF64, options.micro_batch_size * (options.seq_length + 2),
                           2 * std::min(labels, options.seq_length) + 1)),
        links(arena.take(DType::kI32, options.micro_batch_size, classes + labels)) {}

  Tensor row_totals;
  Tensor lattice;
  Tensor links;
};

SpeechHead::SpeechHead(ParameterTable& table, const ModelSpec& spec, const ModelOptions& options,
                       const SpeechBounds& bounds)
    : spec_(spec),
      options_(options),
      bounds_(bounds),
      segment_(table.add_segment()),
      norm_(table, segment_, "final_norm", spec),
      weight_(table.add(segment_,
                        {{.name = "head.weight",
                          .shape = {spec.vocab_size, spec.hidden_size},
                          .initial_deviation = kInitialDeviation,
                          .decay = true}},
                        kClassMultiple)) {
  if (spec.bias)
    bias_ = table.add(segment_, {{.name = "head.bias", .shape = {spec.vocab_size}}}, kClassMultiple);
}

BlockNeeds SpeechHead::needs() const {
  return {{segment_},
          layout_bytes<Saved>(options_, weight_),
          layout_bytes<Scratch>(options_, spec_.vocab_size, bounds_.labels)};
}

void SpeechHead::forward(const BlockCall& call) const {
  const auto batch = lay_out<SpeechBatch>(call.batch.payload, options_.micro_batch_size, bounds_);
  const auto results = lay_out<SpeechResults>(call.results, options_.micro_batch_size, options_.seq_length);
  const auto saved = lay_out<Saved>(call.saved, options_, weight_);
  const auto scratch = lay_out<Scratch>(call.scratch, options_, spec_.vocab_size, bounds_.labels);
  norm_.forward(call, call.input, saved.hidden);
  call.kernels.linear_forward({.input = saved.hidden.values,
                               .weight = call.weights[weight_],
                               .bias = call.weights[bias_],
                               .output = saved.logits});
  call.kernels.speech().ctc({.logits = saved.logits,
                             .classes = spec_.vocab_size,
                             .lengths = batch.lengths,
                             .targets = batch.targets,
                             .target_lengths = batch.target_lengths,
                             .weights = batch.weights,
                             .gradient_scale = call.training ? call.gradient_scale : Tensor{},
                             .losses = results.losses,
                             .path = results.path,
                             .row_totals = scratch.row_totals,
                             .lattice = scratch.lattice,
                             .links = scratch.links});
  call.kernels.add_sum(results.losses, call.loss_sum);
}

void SpeechHead::backward(const BlockCall& call) const {
  const auto saved = lay_out<Saved>(call.saved, options_, weight_);
  if (const Tensor bias = call.gradients[bias_]; !bias.empty())
    call.kernels.bias_backward(saved.logits, bias);
  call.kernels.linear_backward({.output_grad = saved.logits,
                                .input = saved.hidden.values,
                                .weight = call.weights[weight_],
                                .input_grad = call.grad,
                                .weight_grad = call.gradients[weight_]});
  norm_.backward(call, call.grad, call.input, saved.hidden, {});
}

}  // namespace trainer
