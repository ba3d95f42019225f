// Connectionist temporal classification: a speech model's loss, and its greedy path for the host to decode.
#pragma once

#include "trainer/nn/head.h"
#include "trainer/speech/speech_batch.h"

namespace trainer {

// The head must hand it all rows as one chunk, since an alignment spans a whole sample. Its results are
// `SpeechResults`.
class CtcObjective final : public Objective {
 public:
  CtcObjective(int64_t classes, const SpeechBounds& bounds) : classes_(classes), bounds_(bounds) {}

  BlockNeeds needs(const BatchShape& shape, int64_t columns) const override;
  void forward(const BlockCall& call, const Logits& logits) const override;
  void backward(const BlockCall& call, const Logits& logits) const override;

 private:
  void take_loss(const BlockCall& call, const Tensor& logits) const;

  int64_t classes_;
  SpeechBounds bounds_;
};

}  // namespace trainer
