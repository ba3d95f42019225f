// The CPU's speech kernels.
#pragma once

#include "core/speech_kernels.h"
#include "cpu/team.h"

namespace trainer::cpu {

// The limits' `max_width` must cover a row of the logits and of the unfolded features.
class Speech final : public SpeechKernels {
 public:
  explicit Speech(const Team& team) : team_(team) {}

  void unfold(const Unfold& args) override;
  void ctc(const Ctc& args) override;

 private:
  const Team& team_;
};

}  // namespace trainer::cpu
