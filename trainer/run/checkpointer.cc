#include "trainer/run/checkpointer.h"

#include <fmt/format.h>

#include <chrono>
#include <thread>
#include <utility>

#include "core/text.h"
#include "trainer/config/parse.h"
#include "trainer/report/console.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

constexpr double kAssumedBytesPerSecond = 200e6;  // On each host, until a save has been timed.
constexpr std::chrono::seconds kTimeForViewToCatchUp(5);

}  // namespace

Checkpointer::Checkpointer(Job& job, Start& start, Worker& worker, LossScaler& scaler, Reporter& reporter)
    : job_(job),
      start_(start),
      config_(start.experiment.config),
      worker_(worker),
      scaler_(scaler),
      shelf_(config_.run.dir),
      saver_(job, *worker.device, worker.engine->state(),
             {.run = config_.run.dir,
              .buffer_bytes = static_cast<int64_t>(config_.checkpoint.buffer_mb * kMebibyte),
              .companions = start.experiment.task.companions,
              .on_saved = [this, &reporter](const SaveReport& report) {
                save_seconds_ = report.seconds;
                reporter.saved(report);
              }}) {}

std::string Checkpointer::load() {
  // Taken out of `start_`, since a mapped checkpoint would keep its disk space once deleted.
  const std::optional<Checkpoint> checkpoint = std::exchange(start_.checkpoint, {});
  const std::optional<StoredModel> origin = std::exchange(start_.origin, {});
  if (checkpoint && start_.branches) {
    restore(*checkpoint, !config_.checkpoint.reset_optimizer, !config_.checkpoint.reset_dataloader);
    return fmt::format("branching from {}, and going on at step {}", checkpoint->folder().string(),
                       start_.progress.step);
  }
  if (checkpoint) {
    restore(*checkpoint, /*with_optimizer=*/true, /*with_data=*/true);
    newest_step_ = start_.progress.step;
    return fmt::format("resuming at step {} from {}", start_.progress.step, checkpoint->folder().string());
  }
  if (origin) {
    worker_.engine->state().load(kWeights, origin->weights);
    return fmt::format("starting from the weights of {}{}", config_.model.from.value_or(""),
                       origin->step ? fmt::format(", step {}", *origin->step) : "");
  }
  worker_.engine->state().initialize_weights(static_cast<uint64_t>(config_.run.seed));
  return fmt::format("starting from random weights, seed {}", config_.run.seed);
}

void Checkpointer::restore(const Checkpoint& checkpoint, bool with_optimizer, bool with_data) {
  const Manifest& manifest = checkpoint.manifest();
  if (with_optimizer) {
    checkpoint.restore(worker_.engine->state());
    if (manifest.loss_scale) scaler_.restore(*manifest.loss_scale);
  } else {
    worker_.engine->state().load(kWeights, checkpoint.model().weights);
  }
  if (!with_data) return;
  worker_.loader->discard_prefetched();
  start_.experiment.task.train->resume_at(manifest.progress.samples, manifest.cursors);
}

void Checkpointer::check_folder() {
  const int64_t bytes = saver_.checkpoint_bytes();
  save_seconds_ =
      static_cast<double>(bytes) * job_.launch().local_size / job_.size() / kAssumedBytesPerSecond;
  if (job_.is_leader()) {
    shelf_.remove_partials();
    check_space(bytes);
  }
  if (job_.size() > 1) check_shared();
}

void Checkpointer::check_space(int64_t bytes) const {
  std::error_code error;
  const fs::space_info space = fs::space(config_.run.dir, error);
  if (error || space.capacity == 0) return;  // Some network file systems do not know.
  const auto available = static_cast<double>(space.available);
  const CheckpointSection& settings = config_.checkpoint;
  const std::string room = fmt::format("{} has {} free, and a checkpoint takes {}", config_.run.dir,
                                       byte_size(static_cast<int64_t>(space.available)), byte_size(bytes));
  if (available < static_cast<double>(bytes) && (settings.at_end || settings.every_n_steps)) {
    config_.refuse("run.dir", room + "; make room, or choose another folder");
  }
  // A new one is written before an old one is deleted.
  const int64_t to_come = settings.keep_last + 1 - std::ssize(shelf_.newest_first());
  if (available < static_cast<double>(to_come) * static_cast<double>(bytes)) {
    warn(
        fmt::format("{}, so the disk may fill up with checkpoint.keep_last at {}", room, settings.keep_last));
  }
}

void Checkpointer::check_shared() {
  const fs::path probe =
      shelf_.folder() / job_.broadcast(job_.is_leader() ? shelf_.create_partial().filename().string() : "");
  const auto deadline = std::chrono::steady_clock::now() + kTimeForViewToCatchUp;
  while (!fs::exists(probe)) {
    if (std::chrono::steady_clock::now() > deadline) {
      config_.refuse("run.dir",
                     fmt::format("{} is not the folder that rank 0 sees; every rank writes its part "
                                 "of a checkpoint, so name one on a file system that all share",
                                 fs::absolute(config_.run.dir).string()));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  job_.barrier();
  if (job_.is_leader()) shelf_.remove_partials();
}

void Checkpointer::save(const Progress& progress) {
  if (start_.folder) start_.folder->check_lock();
  const Task& task = start_.experiment.task;
  Manifest manifest{.model = task.model,
                    .precision = worker_.layout.precision(),
                    .tokenizer = task.tokenizer,
                    .config = to_yaml(config_),
                    .progress = progress,
                    .loss_scale = scaler_.is_fixed() ? std::nullopt : std::optional(scaler_.state()),
                    .data = task.fingerprints,
                    .cursors = task.train->cursors_at(progress.samples)};
  // Weights that have just given no finite result may be ruined, and must not push out sound ones.
  const int64_t suspect = progress.hopeless_skips > 0 ? 1 : 0;
  const Retention retention{.last = config_.checkpoint.keep_last + suspect,
                            .every = config_.checkpoint.keep_every_n_steps,
                            .best = config_.checkpoint.keep_best,
                            .good_step = progress.spikes.good_step};
  if (!holds(progress.step)) {
    saver_.begin(std::move(manifest), retention);
    newest_step_ = progress.step;
    return;
  }
  saver_.finish();
  if (!job_.is_leader()) return;
  shelf_.amend(progress.step, [&](Manifest& stored) {
    manifest.files = stored.files;
    manifest.tokenizer = stored.tokenizer;  // It goes with the companions among the files.
    stored = manifest;
  });
  shelf_.prune(progress.step, retention);
}

Progress Checkpointer::roll_back(int64_t step, const std::function<void(Progress&)>& edit) {
  saver_.finish();
  job_.set_phase("loading");
  const std::optional<Checkpoint> checkpoint = find_checkpoint(config_.run.dir, &job_, {.latest_step = step});
  if (!checkpoint) {
    throw Error(fmt::format("diverged, and {} has no checkpoint up to step {} left to roll back to",
                            config_.run.dir, step),
                ExitStatus::kDiverged);
  }
  restore(*checkpoint, /*with_optimizer=*/true, /*with_data=*/true);
  Progress progress = checkpoint->manifest().progress;
  edit(progress);
  // In this order, a kill at any point leaves a run that either knows of the rollback or meets the spike
  // again.
  newest_step_ = progress.step;
  save(progress);
  if (job_.is_leader()) shelf_.remove_after(progress.step);
  return progress;
}

bool Checkpointer::is_writing() {
  if (start_.folder) start_.folder->check_lock();
  return saver_.is_writing();
}

}  // namespace trainer
