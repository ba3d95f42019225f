#include "trainer/loop/spike_policy.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace trainer {
namespace {

constexpr int64_t kFewestToJudgeBy = 16;
// The standard deviation is at least this share of the mean, so that a flat stretch does not make outliers of
// rounding errors.
constexpr double kLeastDeviation = 1e-3;

double limit_of(const std::vector<double>& values, std::optional<double> sigmas, int64_t window) {
  if (!sigmas || std::ssize(values) < std::min(window, kFewestToJudgeBy)) {
    return std::numeric_limits<double>::infinity();
  }
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return mean + *sigmas * std::max(std::sqrt(squares / (count - 1)), kLeastDeviation * std::abs(mean));
}

void remember(std::vector<double>& values, double value, int64_t window) {
  values.push_back(value);
  if (std::ssize(values) > window) values.erase(values.begin(), values.end() - window);
}

}  // namespace

SpikePolicy::SpikePolicy(const LoopContext& context, Progress& progress)
    : context_(context),
      settings_(context.experiment.config.spikes),
      progress_(progress),
      active_(settings_.skip || settings_.max_rollbacks > 0) {}

bool SpikePolicy::start() {
  SpikeState& state = progress_.spikes;
  if (!active_) state = {.rollbacks = state.rollbacks, .skip_positions = state.skip_positions};
  if (settings_.max_rollbacks == 0) state.good_step.reset();
  if (settings_.max_rollbacks == 0 || state.good_step) return false;
  state.good_step = progress_.step;
  state.good_position = progress_.samples;
  return true;
}

int64_t SpikePolicy::step_over() {
  auto ranges = settings_.skip_positions;
  ranges.insert(ranges.end(), progress_.spikes.skip_positions.begin(), progress_.spikes.skip_positions.end());
  std::ranges::sort(ranges);
  const int64_t end = context_.experiment.length.max_samples;
  const Epochs& epochs = context_.experiment.length.epochs;
  progress_.samples = epochs.next_taken(progress_.samples);
  for (const auto& [first, last] : ranges) {
    if (first > progress_.samples) return std::min(first, end);
    if (last < progress_.samples || progress_.samples >= end) continue;
    const int64_t next = std::min(last + 1, end);
    context_.reporter.stepped_over(progress_.samples, next - 1);
    progress_.samples = epochs.next_taken(next);
  }
  return end;
}

void SpikePolicy::set_limits(StepRequest& request) const {
  if (!settings_.skip) return;
  request.max_loss = limit_of(progress_.spikes.losses, settings_.loss_sigmas, settings_.window);
  request.max_grad_norm = limit_of(progress_.spikes.norms, settings_.norm_sigmas, settings_.window);
}

std::string SpikePolicy::outlier(const StepResult& result) const {
  if (result.applied && settings_.skip) return "";  // The engine has judged it, and rounds in its own way.
  const double max_loss = limit_of(progress_.spikes.losses, settings_.loss_sigmas, settings_.window);
  const double max_norm = limit_of(progress_.spikes.norms, settings_.norm_sigmas, settings_.window);
  if (result.applied && result.loss <= max_loss && result.grad_norm <= max_norm) return "";
  if (result.loss / max_loss > std::min(1.0, result.grad_norm / max_norm)) {
    return fmt::format("its loss, {:.4g}, is an outlier above {:.4g}", result.loss, max_loss);
  }
  return fmt::format("its gradient norm, {:.4g}, is an outlier above {:.4g}", result.grad_norm, max_norm);
}

void SpikePolicy::observe(const StepResult& result, int64_t position) {
  if (const std::string reason = outlier(result); !reason.empty()) {
    on_outlier();
    if (result.applied) {
      context_.reporter.remark(reason);
    } else {
      ++progress_.skips;
      context_.reporter.skipped({reason, position});
    }
    return;
  }
  SpikeState& state = progress_.spikes;
  state.outliers = 0;
  if (!active_) return;
  remember(state.losses, result.loss, settings_.window);
  remember(state.norms, result.grad_norm, settings_.window);
  if (!state.good_step) return;
  // The update that this batch made is not yet known to be good.
  state.good_step = progress_.step - 1;
  state.good_position = position;
}

void SpikePolicy::roll_back(const std::string& reason) {
  const SpikeState spike = progress_.spikes;
  Rollback report{.reason = reason,
                  .first_position = spike.good_position,
                  .last_position = progress_.samples - 1,
                  .old_scale = context_.scaler.scale()};
  progress_ = context_.store.roll_back(*spike.good_step, [&](Progress& restored) {
    restored.hopeless_skips = 0;
    restored.diagnosis.clear();
    SpikeState& state = restored.spikes;
    state.outliers = 0;
    state.good_step = restored.step;
    state.good_position = restored.samples;
    state.rollbacks = spike.rollbacks + 1;
    state.skip_positions = spike.skip_positions;
    state.skip_positions.emplace_back(report.first_position, report.last_position);
  });
  report.step = progress_.step;
  report.new_scale = context_.scaler.scale();
  context_.reporter.rolled_back(report);
}

void SpikePolicy::accept() {
  SpikeState& state = progress_.spikes;
  if (!state.losses.empty()) {
    context_.reporter.remark(fmt::format(
        "{} outliers in a row; taking this level for the normal one from here on", state.outliers));
  }
  state.losses.clear();
  state.norms.clear();
  state.outliers = 0;
}

}  // namespace trainer
