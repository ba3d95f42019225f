// The first block of a speech model: SpecAugment, a strided convolution over time, and GELU.
#pragma once

#include "core/spec_augment.h"
#include "trainer/model/spec.h"
#include "trainer/nn/block.h"
#include "trainer/nn/linear.h"
#include "trainer/speech/speech_batch.h"

namespace trainer {

class SpeechInput final : public Block {
 public:
  SpeechInput(ParameterTable& table, const ModelSpec& spec, const SpeechBounds& bounds,
              const SpecAugment& augment);

  std::vector<size_t> segments() const override { return {segment_}; }
  BlockNeeds needs(const BatchShape& shape) const override;
  void forward(const BlockCall& call) const override;
  void backward(const BlockCall& call) const override;

 private:
  struct Saved;

  ModelSpec spec_;
  DType precision_;
  SpeechBounds bounds_;
  SpecAugment augment_;
  size_t segment_;
  Linear convolution_;
  DropoutMask mask_;
};

}  // namespace trainer
