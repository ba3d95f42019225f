#include "trainer/loop/overflow_policy.h"

#include <fmt/format.h>

#include <cmath>
#include <vector>

#include "trainer/loop/batch_across_ranks.h"

namespace trainer {
namespace {

// A lower scale can cure an overflow in the backward pass, but not a bad forward pass.
bool is_overflow(const StepResult& result) { return std::isfinite(result.loss) && !is_finite(result); }

std::string name_batch(const Dataset& dataset, int64_t first, int64_t end) {
  std::vector<int64_t> samples(end - first);
  for (int64_t position = first; position < end; ++position)
    samples[position - first] = dataset.sample_at(position);
  return fmt::format("data positions {} to {} ({})", first, end - 1, name_samples(dataset, samples));
}

}  // namespace

bool is_finite(const StepResult& result) {
  return std::isfinite(result.loss) && std::isfinite(result.grad_norm);
}

OverflowPolicy::OverflowPolicy(const LoopContext& context, Progress& progress)
    : context_(context),
      progress_(progress),
      retry_(context.experiment.config.amp.on_overflow == "retry" && !context.scaler.is_fixed()) {}

std::string OverflowPolicy::reason_of(const StepResult& result) const {
  if (is_overflow(result)) return "a gradient is not finite";
  if (culprits_.empty()) return "the loss is not finite";
  return fmt::format("the loss is not finite ({})", name_samples(*context_.experiment.task.train, culprits_));
}

void OverflowPolicy::on_update() {
  progress_.hopeless_skips = 0;
  const double old_scale = context_.scaler.scale();
  if (context_.scaler.on_clean_step()) {
    context_.reporter.remark(fmt::format("loss scale {} -> {}", old_scale, context_.scaler.scale()));
  }
}

bool OverflowPolicy::retries(const StepResult& result, int64_t position) {
  if (!retry_ || !is_overflow(result) || !context_.scaler.can_back_off()) return false;
  const double old_scale = context_.scaler.scale();
  context_.scaler.on_overflow();
  context_.reporter.retried({reason_of(result), position, old_scale, context_.scaler.scale()});
  return true;
}

bool OverflowPolicy::skip(const StepResult& result, int64_t position) {
  const bool hopeless = !is_overflow(result) || !context_.scaler.can_back_off();
  const double old_scale = context_.scaler.scale();
  if (is_overflow(result)) context_.scaler.on_overflow();
  if (hopeless) ++progress_.hopeless_skips;
  ++progress_.skips;
  context_.reporter.skipped({reason_of(result), position, old_scale, context_.scaler.scale()});
  const bool is_last = context_.experiment.length.steps_left(progress_.step, progress_.samples) == 0;
  if (hopeless || (is_last && progress_.step == 0))
    progress_.diagnosis = diagnose(result, position, old_scale, hopeless);
  return hopeless;
}

bool OverflowPolicy::has_diverged() const {
  // With `retry`, the run never goes on without a batch.
  return progress_.hopeless_skips >= (retry_ ? 1 : context_.experiment.config.amp.max_consecutive_skips);
}

std::string OverflowPolicy::diagnose(const StepResult& result, int64_t position, double scale,
                                     bool hopeless) const {
  std::string text = reason_of(result);
  if (!is_overflow(result)) {
    text += ", which comes from the forward pass and no loss scale can cure";
  } else if (scale != 1 || !context_.scaler.is_fixed()) {
    text += fmt::format(" at loss scale {}{}", scale, hopeless ? ", with no lower one to try" : "");
  }
  if (const std::string tensor = context_.engine.first_bad_tensor(); !tensor.empty()) {
    text += fmt::format("; the first bad gradient is that of {}", tensor);
  }
  text += "; the batch is at " + name_batch(*context_.experiment.task.train, position, progress_.samples);
  if (progress_.hopeless_skips > 1)
    text += fmt::format(", the last of {} such in a row", progress_.hopeless_skips);
  return text;
}

}  // namespace trainer
