#include "trainer/report/reporter.h"

#include <fmt/format.h>

#include <cmath>

#include "core/text.h"
#include "trainer/report/console.h"

namespace trainer {

Reporter::Reporter(const std::filesystem::path& metrics_file, int64_t step, int64_t log_every)
    : metrics_(std::in_place, metrics_file, step),
      step_(step),
      first_step_(step + 1),
      log_every_(log_every) {}

void Reporter::trained(const StepReport& report) {
  if (!metrics_) return;
  step_ = report.step;
  const double seconds = report.milliseconds / 1000;
  metrics_->write("train", report.step,
                  {{"loss", report.loss},
                   {"grad_norm", report.grad_norm},
                   {"lr", report.learning_rate},
                   {"loss_scale", report.loss_scale},
                   {"tokens", report.total_tokens},
                   {"step_ms", report.milliseconds},
                   {"tokens_per_second", static_cast<double>(report.step_tokens) / seconds},
                   {"comm_wait_ms", report.communication_wait_ms}});

  window_ = {window_.steps + 1, window_.tokens + report.step_tokens, window_.seconds + seconds};
  if (report.step % log_every_ != 0 && report.step != first_step_ && report.steps_left > 0) return;
  const double seconds_per_step = window_.seconds / static_cast<double>(window_.steps);
  say(fmt::format("step {}/{}  loss {:.4f}  norm {:.3f}  lr {:.2e}  {} tokens/s  {} left", report.step,
                  report.step + report.steps_left, report.loss, report.grad_norm, report.learning_rate,
                  with_commas(std::llround(static_cast<double>(window_.tokens) / window_.seconds)),
                  duration_text(seconds_per_step * static_cast<double>(report.steps_left))));
  window_ = {};
}

void Reporter::validated(const std::string& set, double loss, int64_t tokens) {
  if (!metrics_) return;
  metrics_->write("val", step_, {{"set", set}, {"loss", loss}, {"tokens", tokens}});
  say(fmt::format("step {}  {} loss {:.4f} over {} tokens", step_.load(), set, loss, with_commas(tokens)));
}

void Reporter::skipped(const std::string& reason, double old_scale, double new_scale) {
  if (!metrics_) return;
  MetricsLog::Fields fields = {{"reason", reason}};
  std::string line = fmt::format("step {}  skipped a batch: {}", step_ + 1, reason);
  if (new_scale != old_scale) {
    fields.insert(fields.end(), {{"old_loss_scale", old_scale}, {"new_loss_scale", new_scale}});
    line += fmt::format("; loss scale {} -> {}", old_scale, new_scale);
  }
  metrics_->write("skip", step_ + 1, fields);
  say(line);
}

void Reporter::saved(const std::filesystem::path& folder) {
  if (!metrics_) return;
  metrics_->write("checkpoint", step_, {{"path", folder.string()}});
  say(fmt::format("step {}  saved {}", step_.load(), folder.string()));
}

void Reporter::ended(ExitStatus status, const std::string& reason) {
  if (!metrics_) return;
  std::string name = "failed";
  if (status == ExitStatus::kFinished) name = "finished";
  if (status == ExitStatus::kDiverged) name = "diverged";
  metrics_->write("end", step_,
                  {{"status", name}, {"reason", reason}, {"exit_status", static_cast<int64_t>(status)}});
  if (status == ExitStatus::kFinished) say(fmt::format("finished at step {}: {}", step_.load(), reason));
}

}  // namespace trainer
