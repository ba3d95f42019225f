#include "trainer/setup/amp_settings.h"

#include <fmt/format.h>

namespace trainer {

LossScaleOptions loss_scale_options(const AmpSection& amp, DType precision) {
  if (precision != DType::kF16) return {};
  if (const double* fixed = std::get_if<double>(&amp.loss_scale)) return {.initial_scale = *fixed};
  const bool additive = amp.scale_is("additive");
  return {.policy = additive ? ScalePolicy::kAdditive : ScalePolicy::kDynamic,
          .initial_scale = amp.initial_scale,
          .min_scale = amp.min_loss_scale,
          .max_scale = amp.max_loss_scale.value_or(LossScaleOptions().max_scale),
          .window = amp.loss_scale_window,
          // The same batch at the same scale would only overflow again.
          .hysteresis = additive || amp.on_overflow == "retry" ? 1 : amp.hysteresis,
          .consecutive_hysteresis = amp.consecutive_hysteresis};
}

std::string describe(const AmpSection& amp, DType precision) {
  if (precision == DType::kF32) return "fp32";
  std::string text = fmt::format("{} with fp32 master weights", name_of(precision));
  text += amp.fp32_grad_accum ? " and gradients"
                              : fmt::format(", gradients accumulated in {}", name_of(precision));
  if (!amp.fp32_grad_reduce) text += fmt::format(", reduced in {}", name_of(precision));
  if (precision != DType::kF16) return text;

  const LossScaleOptions scale = loss_scale_options(amp, precision);
  if (scale.policy == ScalePolicy::kFixed) return text + fmt::format("; loss scale {}", scale.initial_scale);
  return text + fmt::format("; {} loss scale from {} (window={}, hysteresis={}, min={}{}), {} on overflow",
                            std::get<std::string>(amp.loss_scale), scale.initial_scale, scale.window,
                            scale.hysteresis, scale.min_scale,
                            amp.max_loss_scale ? fmt::format(", max={}", scale.max_scale) : "",
                            amp.on_overflow);
}

std::vector<IdleKeys> idle_amp_keys(const AmpSection& amp, DType precision) {
  std::vector<std::string> keys = {"amp.hysteresis", "amp.consecutive_hysteresis"};
  if (precision == DType::kF16 && amp.scale_is("additive")) return {{keys, "with an additive loss scale"}};
  if (precision == DType::kF16 && amp.on_overflow == "retry") return {{keys, "with on_overflow: retry"}};
  if (precision == DType::kF16 && amp.scale_is("dynamic")) return {};

  keys.insert(keys.begin(),
              {"amp.initial_scale", "amp.loss_scale_window", "amp.min_loss_scale", "amp.max_loss_scale"});
  if (precision == DType::kF16) return {{keys, "with a fixed loss scale"}};
  keys.insert(keys.end(), {"amp.loss_scale", "amp.on_overflow"});
  if (precision == DType::kF32 && !amp.fp32_grad_accum) keys.emplace_back("amp.fp32_grad_accum");
  if (precision == DType::kF32 && !amp.fp32_grad_reduce) keys.emplace_back("amp.fp32_grad_reduce");
  return {{keys, fmt::format("in {}", name_of(precision))}};
}

}  // namespace trainer
