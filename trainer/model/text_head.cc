#include "trainer/model/text_head.h"

#include <algorithm>

#include "trainer/data/text_batch.h"
#include "trainer/model/linear.h"
#include "trainer/model/text_input.h"

namespace trainer {

struct TextHead::Scratch {
  Scratch(Arena& arena, const ModelOptions& options, int64_t padded_vocab_size)
      : logits(arena.take(options.precision, std::min(options.head_chunk_tokens, options.rows()),
                          padded_vocab_size)),
        losses(arena.take(DType::kF32, options.rows())),
        statistics(arena.take(DType::kF32, options.share.ranks > 1 ? options.share.ranks * logits.rows : 0,
                              kShardStatistics)) {}

  Tensor logits;      // [chunk, padded V]
  Tensor losses;      // [N]
  Tensor statistics;  // [ranks * chunk, 3], in a tensor group
};

TextHead::TextHead(ParameterTable& table, const ModelSpec& spec, const ModelOptions& options,
                   const Storage& token_table)
    : spec_(spec),
      options_(options),
      segment_(table.add_segment()),
      norm_(table, segment_, "final_norm", spec),
      weight_(spec.tie_embeddings ? token_table
                                  : add_vocabulary_matrix(table, segment_, "head.weight", spec)) {}

BlockNeeds TextHead::needs() const {
  BlockNeeds needs{{segment_},
                   layout_bytes<Normalized>(options_.precision, options_.stream_rows(), spec_.hidden_size),
                   layout_bytes<Scratch>(options_, weight_.rows)};
  if (weight_.segment != segment_) needs.segments.push_back(weight_.segment);
  needs.exchanged_bytes = options_.rows() * (2 * spec_.hidden_size * size_of(options_.precision) +
                                             options_.share.ranks * kShardStatistics * size_of(DType::kF32));
  return needs;
}

Normalized TextHead::normalized(const BlockCall& call) const {
  return lay_out<Normalized>(call.saved, options_.precision, options_.stream_rows(), spec_.hidden_size);
}

void TextHead::forward(const BlockCall& call) const {
  const Normalized hidden = normalized(call);
  norm_.forward(call, call.input, hidden);
  if (!call.logits.empty()) {
    const Tensor last = hidden.values.slice_rows(hidden.values.rows - call.logits.rows, call.logits.rows);
    call.kernels.linear_forward({.input = last, .weight = call.weights[weight_], .output = call.logits});
  } else if (!call.training) {
    score(call, call.group.gather(hidden.values));
  }
}

void TextHead::backward(const BlockCall& call) const {
  const Normalized hidden = normalized(call);
  score(call, call.group.gather(hidden.values));
  norm_.backward(call, call.grad, call.input, hidden, {});
}

// A tensor group shares three numbers a row, and never the logits.
void TextHead::cross_entropy(const BlockCall& call, CrossEntropy args, const Tensor& statistics) const {
  const TensorShare& share = options_.share;
  args.first_token = share.rank * share.rows_of(spec_.vocab_size);
  args.vocab_size =
      std::clamp<int64_t>(spec_.vocab_size - args.first_token, 0, share.rows_of(spec_.vocab_size));
  if (!call.group.is_split()) return call.kernels.cross_entropy(args);
  const Tensor all = statistics.slice_rows(0, share.ranks * args.logits.rows);
  call.kernels.shard_statistics(args, all.slice_rows(share.rank * args.logits.rows, args.logits.rows));
  call.group.share(all);
  call.kernels.sharded_cross_entropy(args, all);
}

// Adds up the loss. In training it also leaves the gradient of `hidden` in `call.grad`.
void TextHead::score(const BlockCall& call, const Tensor& hidden) const {
  const auto batch = lay_out<TextBatch>(call.batch.payload, options_.micro_batch_size, options_.seq_length);
  const auto scratch = lay_out<Scratch>(call.scratch, options_, weight_.rows);
  const Tensor weight = call.weights[weight_];
  for (int64_t first = 0; first < hidden.rows; first += scratch.logits.rows) {
    const int64_t rows = std::min(scratch.logits.rows, hidden.rows - first);
    const Tensor input = hidden.slice_rows(first, rows);
    const Tensor logits = scratch.logits.slice_rows(0, rows);
    call.kernels.linear_forward({.input = input, .weight = weight, .output = logits});
    cross_entropy(call,
                  {.logits = logits,
                   .targets = batch.targets.slice(first, rows),
                   .gradient_scale = call.training ? call.gradient_scale : Tensor{},
                   .losses = scratch.losses.slice(first, rows),
                   .softcap = static_cast<float>(spec_.logit_softcap)},
                  scratch.statistics);
    if (!call.training) continue;
    const LinearBackward args{logits, input, weight, call.group.term_for(call.grad).slice_rows(first, rows),
                              call.gradients[weight_]};
    first + rows < hidden.rows ? call.kernels.linear_backward(args)
                               : backward_into_sum(call, args, call.grad);
  }
  call.kernels.add_sum(scratch.losses, call.loss_sum);
}

}  // namespace trainer
