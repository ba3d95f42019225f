// The records that tell the update kernels what to do, and the maths on them that both back ends share.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>

#include "core/dtype.h"
#include "core/random.h"
#include "core/region.h"
#include "core/update/rule.h"

namespace trainer {

// What a step sums over all ranks.
struct StepSums {
  double loss = 0;  // The sum over the tokens in the loss, not scaled and not yet divided.
  // The sum of squares of the stored gradients, which carry the loss scale.
  double gradient_squares = 0;
};

// What one update needs to know besides its rule. The totals stay on the device, so the host need not wait.
struct UpdateSettings {
  // `max_loss` and `max_squares` are in the units of StepSums.
  double max_loss = std::numeric_limits<double>::infinity();
  double max_squares = std::numeric_limits<double>::infinity();
  float rate = 0;
  float inverse_loss_scale = 1;
  float clip_norm = 0;      // 0 is off.
  float own_clip_norm = 0;  // The optimizer's own clipping norm, which applies after `clip_norm`.
  float own_clip_epsilon = 0;
  // `seed` and `number` are the key of stochastic rounding.
  uint64_t seed = 0;
  int64_t number = 0;

  // An infinity or NaN in any gradient shows in the sum. x - x is zero only for a finite x.
  TRAINER_HOST_DEVICE bool allows(const StepSums& totals) const {
    const double sum = totals.loss + totals.gradient_squares;
    return sum - sum == 0 && totals.loss <= max_loss && totals.gradient_squares <= max_squares;
  }

  // What a stored gradient is multiplied by, to unscale and clip it at once.
  TRAINER_HOST_DEVICE float multiplier(double squares) const {
    const double norm = sqrt(squares) * inverse_loss_scale;
    double clip = clip_norm > 0 ? fmin(1.0, clip_norm / (norm + 1e-6)) : 1.0;
    if (own_clip_norm > 0) clip *= fmin(1.0, own_clip_norm / (clip * norm + own_clip_epsilon));
    return static_cast<float>(clip * inverse_loss_scale);
  }
};

// A logical tensor, and the window of its columns that this rank sees (core/region.h).
struct UpdateTensor {
  int64_t rows = 0;
  int64_t all_columns = 1;
  int64_t column = 0;
  int64_t columns = 1;
  int64_t first_line = -1;  // If it is factored: where its rows, then its columns, stand among all lines.
  uint64_t subject = 0;
  float rate_multiplier = 1;
  float decay = 0;

  TRAINER_HOST_DEVICE int64_t logical_index(int64_t at) const {
    return columns == all_columns ? at : at / columns * all_columns + column + at % columns;
  }
  TRAINER_HOST_DEVICE int64_t row_line(int64_t at) const { return first_line + at / columns; }
  TRAINER_HOST_DEVICE int64_t column_line(int64_t at) const {
    return first_line + rows + column + at % columns;
  }
};

// A run of elements of one logical tensor: the unit of work of the update kernels.
struct FlatTile {
  static constexpr int32_t kMaxCount = 8192;

  // `gradient`, `weight` and `state` are offsets in elements.
  int64_t gradient = 0;
  int64_t weight = 0;
  int64_t state = 0;
  int64_t first = 0;  // The tile's first element within the tensor's window.
  int32_t count = 0;
  int32_t tensor = 0;
  int32_t counted = 0;  // Of the ranks that hold an element, exactly one counts it in sums.
};

struct IndexRange {
  int64_t first = 0;
  int64_t count = 0;
};

// Where a region lies on its own, and where its whole matrix lies.
struct RegionMove {
  static constexpr int64_t kMaxCount = 8192;

  Region region;
  // `part` and `whole` are offsets in elements.
  int64_t part = 0;
  int64_t whole = 0;
  int64_t all_columns = 1;
};

// A run of counted gradients of a factored tensor.
struct LinePiece {
  int64_t gradient = 0;
  int64_t first = 0;  // The run's first element within the tensor's window.
  int64_t count = 0;
};

// Some rows, or some columns, of a window.
struct LineJob {
  static constexpr int32_t kRows = 8;
  static constexpr int32_t kColumns = 32;

  IndexRange pieces;
  int64_t first = 0;
  int32_t count = 0;
  int32_t tensor = 0;
  int32_t is_rows = 0;
};

// Rounds to bf16 up or down, with the chances that make the result right on average. The choice is a pure
// function of the update and the logical element, and one draw serves eight neighbours.
class StochasticRounding {
 public:
  TRAINER_HOST_DEVICE StochasticRounding(const UpdateSettings& settings, const UpdateTensor& tensor, int slot)
      : key_{settings.seed, Purpose::kRounding, static_cast<uint16_t>(slot)},
        subject_(tensor.subject + static_cast<uint64_t>(settings.number)) {}

  // The result is a bf16 value.
  TRAINER_HOST_DEVICE float operator()(float value, int64_t logical_index) {
    if (logical_index / 8 != group_) {
      group_ = logical_index / 8;
      bits_ = random_bits(key_, subject_, static_cast<uint64_t>(group_));
    }
    const auto lane = static_cast<int>(logical_index % 8);
    const uint32_t low = (lane & 2) != 0 ? bits_.word[1] : bits_.word[0];
    const uint32_t high = (lane & 2) != 0 ? bits_.word[3] : bits_.word[2];
    const uint32_t noise = (((lane & 4) != 0 ? high : low) >> (16 * (lane & 1))) & 0xffffU;
    uint32_t word = 0;
    memcpy(&word, &value, sizeof(word));
    return value - value == 0 ? to_float(BFloat16{static_cast<uint16_t>((word + noise) >> 16)}) : value;
  }

 private:
  RandomKey key_;
  uint64_t subject_;
  int64_t group_ = -1;
  RandomBits bits_{};
};

}  // namespace trainer
