// The first block of a language model: token and position embeddings.
#pragma once

#include <string>

#include "trainer/model/block.h"
#include "trainer/model/spec.h"

namespace trainer {

// Adds a [vocabulary, C] matrix, padded so that products over it run at full speed.
Storage add_vocabulary_matrix(ParameterTable& table, size_t segment, const std::string& name,
                              const ModelSpec& spec);

class TextInput final : public Block {
 public:
  TextInput(ParameterTable& table, const ModelSpec& spec, const ModelOptions& options);

  // In a segment of its own, since the head may share it.
  const Storage& token_table() const { return token_table_; }

  BlockNeeds needs() const override { return {{token_table_.segment, position_table_.segment}}; }
  void forward(const BlockCall& call) const override;
  void backward(const BlockCall& call) const override;

 private:
  ModelOptions options_;
  Storage token_table_;
  Storage position_table_;
  DropoutMask mask_;
};

}  // namespace trainer
