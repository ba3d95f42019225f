// The last block of a language model: a norm, the logits and the cross-entropy loss.
#pragma once

#include "trainer/model/block.h"
#include "trainer/model/norm.h"
#include "trainer/model/spec.h"

namespace trainer {

// Logits exist only a chunk of rows at a time. So in training the loss is taken during the backward pass,
// where each chunk turns into its own gradient and is used up at once.
class TextHead final : public Block {
 public:
  TextHead(ParameterTable& table, const ModelSpec& spec, const ModelOptions& options,
           const Storage& token_table);

  BlockNeeds needs() const override;
  void forward(const BlockCall& call) const override;
  void backward(const BlockCall& call) const override;

 private:
  struct Scratch;

  Normalized normalized(const BlockCall& call) const;
  void cross_entropy(const BlockCall& call, CrossEntropy args, const Tensor& statistics) const;
  void score(const BlockCall& call, const Tensor& hidden) const;

  ModelSpec spec_;
  ModelOptions options_;
  size_t segment_;
  Norm norm_;
  Storage weight_;
};

}  // namespace trainer
