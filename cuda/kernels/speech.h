// The GPU's speech kernels.
#pragma once

#include "core/speech_kernels.h"
#include "cuda/gpu.h"

namespace trainer::cuda {

class Speech final : public SpeechKernels {
 public:
  explicit Speech(const Queue& queue) : queue_(queue) {}

  void unfold(const Unfold& args) override;
  void ctc(const Ctc& args) override;

 private:
  const Queue& queue_;
};

}  // namespace trainer::cuda
