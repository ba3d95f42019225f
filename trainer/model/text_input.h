// The first block of a language model: token embeddings, and learned positions if it has them.
#pragma once

#include <string>

#include "trainer/model/block.h"
#include "trainer/model/spec.h"

namespace trainer {

// A vocabulary is padded to a multiple of this, so that matmuls over it run at full speed.
inline constexpr int64_t kVocabularyMultiple = 128;

// Adds a padded [vocabulary, C] matrix.
Storage add_vocabulary_matrix(ParameterTable& table, size_t segment, const std::string& name,
                              const ModelSpec& spec);

// Those of the micro-batch if documents are isolated, and otherwise left out.
Tensor document_starts(const BlockCall& call, const ModelOptions& options);

class TextInput final : public Block {
 public:
  TextInput(ParameterTable& table, const ModelSpec& spec, const ModelOptions& options);

  // In a segment of its own, since the head may share it.
  const Storage& token_table() const { return token_table_; }

  BlockNeeds needs() const override;
  void forward(const BlockCall& call) const override;
  void backward(const BlockCall& call) const override;

 private:
  ModelOptions options_;
  int64_t first_token_;
  Storage token_table_;
  Storage position_table_;
  DropoutMask mask_;
};

}  // namespace trainer
