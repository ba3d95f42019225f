#include "trainer/model/text_input.h"

#include "trainer/data/text_batch.h"
#include "trainer/model/architecture.h"
#include "trainer/model/linear.h"

namespace trainer {

Storage add_vocabulary_matrix(ParameterTable& table, size_t segment, const std::string& name,
                              const ModelSpec& spec) {
  return table.add(segment,
                   {{.name = name,
                     .shape = {spec.vocab_size, spec.hidden_size},
                     .initial_deviation = kInitialDeviation,
                     .decay = true,
                     .split = Split::kRows}},
                   kVocabularyMultiple);
}

Tensor document_starts(const BlockCall& call, const ModelOptions& options) {
  if (!options.isolate_documents) return {};
  return lay_out<TextBatch>(call.batch.payload, options.micro_batch_size, options.seq_length).document_starts;
}

TextInput::TextInput(ParameterTable& table, const ModelSpec& spec, const ModelOptions& options)
    : options_(options),
      first_token_(options.share.rank * options.share.rows_of(spec.vocab_size)),
      token_table_(add_vocabulary_matrix(table, table.add_segment(), "token_embedding.weight", spec)),
      mask_(options.dropout, {options.seed, Purpose::kEmbeddingDropout}) {
  if (architecture_of(spec).rotary) return;
  position_table_ =
      table.add(table.add_segment(), {{.name = "position_embedding.weight",
                                       .shape = {spec.max_position_embeddings, spec.hidden_size},
                                       .initial_deviation = kInitialDeviation,
                                       .decay = true}});
}

BlockNeeds TextInput::needs() const {
  BlockNeeds needs{{token_table_.segment}};
  if (position_table_.rows > 0) needs.segments.push_back(position_table_.segment);
  needs.exchanged_bytes = 2 * options_.rows() * token_table_.cols * size_of(options_.precision);
  return needs;
}

void TextInput::forward(const BlockCall& call) const {
  const auto batch = lay_out<TextBatch>(call.batch.payload, options_.micro_batch_size, options_.seq_length);
  // The ranks of a tensor group look up their own tokens, and only the first adds the positions.
  Tensor positions = options_.share.rank == 0 ? call.weights[position_table_] : Tensor{};
  if (!positions.empty()) positions = positions.slice_rows(call.past, options_.seq_length);
  call.kernels.embedding_forward({.tokens = batch.tokens,
                                  .token_table = call.weights[token_table_],
                                  .position_table = positions,
                                  .dropout = call.dropout(mask_),
                                  .output = call.group.term_for(call.output),
                                  .document_starts = document_starts(call, options_),
                                  .first_token = first_token_});
  call.group.sum(call.output);
}

void TextInput::backward(const BlockCall& call) const {
  const auto batch = lay_out<TextBatch>(call.batch.payload, options_.micro_batch_size, options_.seq_length);
  call.kernels.embedding_backward({.tokens = batch.tokens,
                                   .rows_by_token = batch.rows_by_token,
                                   .output_grad = call.group.gather(call.grad),
                                   .dropout = call.dropout(mask_),
                                   .token_table_grad = call.gradients[token_table_],
                                   .position_table_grad = call.gradients[position_table_],
                                   .document_starts = document_starts(call, options_),
                                   .first_token = first_token_});
}

}  // namespace trainer
