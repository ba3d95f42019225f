#include "trainer/setup/utilization.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/text.h"
#include "trainer/engine/engine_plan.h"
#include "trainer/setup/optim_settings.h"

namespace trainer {
namespace {

struct Peak {
  // These words occur in the GPU's name as the driver gives it. The first entry that matches counts.
  std::string_view words;
  Rates rates;  // The bandwidth is that of the fastest GPU of the name.
};

constexpr auto kPeaks = std::to_array<Peak>({
    {"GB200", {2500, 8000}},
    {"B200", {2250, 8000}},
    {"GH200", {989, 4900}},
    {"H200 NVL", {835, 4800}},
    {"H200", {989, 4800}},
    {"H100 NVL", {835, 3900}},
    {"H100 PCIe", {756, 2000}},
    {"H100", {989, 3350}},
    {"A100", {312, 2039}},
    {"A800", {312, 2039}},
    {"A40", {149.7, 696}},
    {"A30", {165, 933}},
    {"A10", {125, 600}},
    {"L40S", {362, 864}},
    {"L4", {121, 300}},
    {"T4", {65, 320}},
});

// Counts one sample's passes through the whole model, without padding or recomputation.
double flops_per_token(const Experiment& experiment, const Device& device) {
  const Task& task = experiment.task;
  const Model model = task.build_model(task.model, {.seq_length = task.sample_length,
                                                    .head_chunk_tokens = task.sample_length,
                                                    .is_frozen = frozen_tensors(experiment.config),
                                                    .vocabulary_multiple = 1});
  const EngineOptions options{
      .geometry = {.global_size = 1, .micro_size = 1, .payload_bytes = task.train->payload_bytes(1)},
      .optimizer = optimizer_options(experiment.config)};
  double operations = 0;
  count_passes(device, model, options,
               [&](const Cost& cost) { operations += static_cast<double>(cost.model_operations); });
  return operations / static_cast<double>(task.sample_length);
}

}  // namespace

std::optional<Rates> peak_rates(const DeviceInfo& device, DType precision) {
  if (device.kind != "cuda" || precision == DType::kF32) return std::nullopt;
  std::string words = " " + device.name + " ";
  std::ranges::replace(words, '-', ' ');
  if (words.find(" MIG ") != std::string::npos) return std::nullopt;  // A slice of a GPU.
  for (const Peak& peak : kPeaks) {
    if (words.find(fmt::format(" {} ", peak.words)) != std::string::npos) return peak.rates;
  }
  return std::nullopt;
}

Utilization::Utilization(const Experiment& experiment, const Device& device, DType precision, int ranks)
    : ranks_(ranks) {
  const Config& config = experiment.config;
  peak_tflops_ = config.profile.peak_tflops;
  if (const auto rates = peak_rates(device.info(), precision); rates && !peak_tflops_)
    peak_tflops_ = rates->tflops;
  if (!experiment.task.fixed_length) peak_tflops_.reset();
  if (!peak_tflops_) return;
  has_frozen_ =
      std::ranges::any_of(config.optim.groups, [](const auto& group) { return group.freeze == true; });
  tokens_per_sample_ = static_cast<double>(config.data.seq_length);
  flops_per_token_ = flops_per_token(experiment, device);
}

std::optional<double> Utilization::of_step(int64_t samples, double milliseconds) const {
  if (!peak_tflops_) return std::nullopt;
  const double flops = static_cast<double>(samples) * tokens_per_sample_ * flops_per_token_;
  return flops / (milliseconds / 1000) / (ranks_ * *peak_tflops_ * 1e12);
}

std::string Utilization::describe() const {
  if (!peak_tflops_) return "";
  return fmt::format("tokens/s x {} FLOP a token (6 N + 12 L H Q T{}), over {} x {} TFLOP/s",
                     with_commas(std::llround(flops_per_token_)),
                     has_frozen_ ? ", less what frozen tensors skip" : "", ranks_, *peak_tflops_);
}

}  // namespace trainer
