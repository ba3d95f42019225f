#include "trainer/run/amp_settings.h"

#include <fmt/format.h>

namespace trainer {

LossScaleOptions loss_scale_options(const AmpSection& amp, DType precision) {
  if (precision != DType::kF16) return {};
  return {.dynamic = !amp.loss_scale,
          .initial_scale = amp.loss_scale.value_or(amp.initial_scale),
          .min_scale = amp.min_loss_scale,
          .window = amp.loss_scale_window,
          .hysteresis = amp.hysteresis};
}

std::string describe(const AmpSection& amp, DType precision) {
  const LossScaleOptions scale = loss_scale_options(amp, precision);
  if (precision == DType::kF32) return "fp32";
  std::string text = fmt::format("{} with fp32 master weights and gradients", name_of(precision));
  if (precision != DType::kF16) return text;
  if (!scale.dynamic) return text + fmt::format("; loss scale {}", scale.initial_scale);
  return text + fmt::format("; dynamic loss scale from {} (window={}, hysteresis={}, min={})",
                            scale.initial_scale, scale.window, scale.hysteresis, scale.min_scale);
}

std::vector<IdleKeys> idle_amp_keys(const AmpSection& amp, DType precision) {
  std::vector<std::string> keys = {"amp.initial_scale", "amp.loss_scale_window", "amp.hysteresis",
                                   "amp.min_loss_scale"};
  if (precision == DType::kF16)
    return amp.loss_scale ? std::vector<IdleKeys>{{keys, "with a fixed loss scale"}}
                          : std::vector<IdleKeys>{};
  keys.emplace_back("amp.loss_scale");
  return {{keys, fmt::format("in {}", name_of(precision))}};
}

}  // namespace trainer
