// The last block of a speech model: a norm, the logits, and the CTC loss with the greedy path.
#pragma once

#include "trainer/model/block.h"
#include "trainer/model/norm.h"
#include "trainer/model/spec.h"
#include "trainer/speech/speech_batch.h"

namespace trainer {

class SpeechHead final : public Block {
 public:
  SpeechHead(ParameterTable& table, const ModelSpec& spec, const ModelOptions& options,
             const SpeechBounds& bounds);

  int64_t padded_classes() const { return weight_.rows; }

  BlockNeeds needs() const override;
  void forward(const BlockCall& call) const override;
  void backward(const BlockCall& call) const override;

 private:
  struct Saved;
  struct Scratch;

  ModelSpec spec_;
  ModelOptions options_;
  SpeechBounds bounds_;
  size_t segment_;
  Norm norm_;
  Storage weight_;
  Storage bias_;
};

}  // namespace trainer
