// Puts the blocks of a speech model together.
#pragma once

#include "core/spec_augment.h"
#include "trainer/model/spec.h"
#include "trainer/nn/block.h"
#include "trainer/speech/speech_batch.h"

namespace trainer {

// `options.seq_length` is the most rows that a sample has after the stride.
Model build_speech_model(const ModelSpec& spec, const ModelOptions& options, const SpeechBounds& bounds,
                         const SpecAugment& augment = {});

}  // namespace trainer
