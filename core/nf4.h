// NormalFloat4, the 4-bit weights of QLoRA (Dettmers et al., 2023), with the values that bitsandbytes uses.
#pragma once

#include <cstdint>

#include "core/arithmetic.h"

namespace trainer {

// So many consecutive elements of a matrix share a scale, which is the largest of their magnitudes.
inline constexpr int64_t kNf4Block = 64;
inline constexpr int kNf4Codes = 16;

// The values are chosen by selects, since a run-time index would move a table out of a GPU's registers.
TRAINER_HOST_DEVICE constexpr float nf4_value(uint32_t code) {
  const auto pick = [code](uint32_t bit, float clear, float set) { return (code & bit) != 0 ? set : clear; };
  return pick(
      8,
      pick(
          4,
          pick(2, pick(1, -1.0F, -0.6961928009986877F), pick(1, -0.5250730514526367F, -0.39491748809814453F)),
          pick(2, pick(1, -0.28444138169288635F, -0.18477343022823334F),
               pick(1, -0.09105003625154495F, 0.0F))),
      pick(4,
           pick(2, pick(1, 0.07958029955625534F, 0.16093020141124725F),
                pick(1, 0.24611230194568634F, 0.33791524171829224F)),
           pick(2, pick(1, 0.44070982933044434F, 0.5626170039176941F), pick(1, 0.7229568362236023F, 1.0F))));
}

}  // namespace trainer
