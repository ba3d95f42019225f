// The definitions of core/speech_kernels.h as fp64 loops.
#pragma once

#include "core/speech_kernels.h"

namespace trainer::selftest {

class ReferenceSpeech final : public SpeechKernels {
 public:
  void unfold(const Unfold& args) override;
  void ctc(const Ctc& args) override;
};

}  // namespace trainer::selftest
