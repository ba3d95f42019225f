#include "trainer/run/expectations.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

namespace trainer {
namespace {

void check_expectations(const ExpectSection& expect, const Progress& progress) {
  std::vector<std::string> misses;
  const auto check = [&](const std::string& what, std::optional<double> value, const Interval& range) {
    if (value >= range.low && value <= range.high) return;
    misses.push_back(fmt::format("{} is {}, outside [{}, {}]", what,
                                 value ? fmt::format("{:.6g}", *value) : "unknown", range.low, range.high));
  };
  if (expect.first_loss) check("first_loss", progress.first_loss, *expect.first_loss);
  if (expect.val_loss) {
    if (progress.val_losses.empty()) check("val_loss", std::nullopt, *expect.val_loss);
    for (const auto& [set, loss] : progress.val_losses)
      check("val_loss of set " + set, loss, *expect.val_loss);
  }
  if (expect.max_skips && progress.skips > *expect.max_skips) {
    misses.push_back(
        fmt::format("{} batches were skipped, over max_skips {}", progress.skips, *expect.max_skips));
  }
  if (!misses.empty()) {
    throw Error(fmt::format("expect missed: {}", fmt::join(misses, "; ")), ExitStatus::kExpectationMissed);
  }
}

void check_soundness(const Progress& progress) {
  const auto diverged = [&](const std::string& symptom,
                            const char* advice = "try a lower optim.lr or a longer warm-up") {
    const std::string cause = progress.diagnosis.empty()
                                  ? ""
                                  : fmt::format("; at step {}, {}", progress.step + 1, progress.diagnosis);
    throw Error(fmt::format("diverged: {}{}; {}", symptom, cause, advice), ExitStatus::kDiverged);
  };
  if (progress.step == 0)
    diverged("every batch was skipped",
             "check the data and the weights, or in fp16 start from a lower loss scale");
  for (const auto& [set, loss] : progress.val_losses) {
    if (!std::isfinite(loss)) diverged(fmt::format("the final loss of set {} is not finite", set));
  }
  if (progress.val_losses.empty() && progress.hopeless_skips > 0) {
    diverged(fmt::format("no batch after step {} gave a finite loss and gradient", progress.step));
  }
}

}  // namespace

void check_outcome(const ExpectSection& expect, const Progress& progress) {
  check_expectations(expect, progress);
  check_soundness(progress);
}

}  // namespace trainer
