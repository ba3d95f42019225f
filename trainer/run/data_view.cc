#include "trainer/run/data_view.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "core/file.h"
#include "trainer/checkpoint/checkpoint_directory.h"
#include "trainer/config/parse.h"
#include "trainer/data/mixture.h"
#include "trainer/metrics/console.h"
#include "trainer/tasks/hub_inputs.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

}  // namespace

DataView::DataView(Config config) : config_(std::move(config)) {
  std::optional<StoredModel> origin;
  for (const auto& [step, folder] : CheckpointDirectory(config_.run.dir).newest_first()) {
    try {
      Manifest manifest = read_manifest(folder / kManifestName);
      if (config_.model.from && !origin) {
        follows_run_ = parse_saved_config(manifest.config, folder.string()).model.from == config_.model.from;
        if (!follows_run_) break;
        // Only the tokenizer and the shape are needed, so the weights are not verified.
        origin = Checkpoint(folder, Checkpoint::Contents::kModel).model();
        model_name_ = fmt::format("step {} of {}, which started from {}", manifest.progress.step,
                                  config_.run.dir, *config_.model.from);
      }
      saved_.push_back(std::move(manifest));
    } catch (const InputError& error) {
      warn(fmt::format("passing over a checkpoint: {}", error.what()));
    }
  }
  std::optional<Config> saved_config;
  if (!saved_.empty()) saved_config = parse_saved_config(saved_.front().config, config_.run.dir);
  HubInputs inputs(config_, saved_config ? &*saved_config : nullptr);
  if (config_.model.from && !origin) {
    origin = inputs.open_origin_without_weights();
    model_name_ = (origin->step ? fmt::format("step {} of ", *origin->step) : "") + *config_.model.from;
    if (!follows_run_)
      *model_name_ += fmt::format(", not the run in {}, which started elsewhere", config_.run.dir);
  }
  inputs.fetch_data();
  task_ = open_task(config_, origin);
  length_ = RunLength(config_, task_.train->size());
  auto ranges = config_.spikes.skip_positions;
  if (!saved_.empty())
    std::ranges::copy(saved_.front().progress.spikes.skip_positions, std::back_inserter(ranges));
  skipped_.reserve(ranges.size());
  for (const auto& [first, last] : ranges) skipped_.push_back({first, last + 1});
  std::ranges::sort(skipped_, {}, &Span::first);
}

// Returns the last step, up to `step`, whose first data position the run's folder records.
RecordedStep DataView::last_known(int64_t step) const {
  RecordedStep known{1, 0};
  for (const Manifest& manifest : saved_) {
    const RecordedStep next{manifest.progress.step + 1, manifest.progress.samples};
    if (next.step <= step && next.step > known.step) known = next;
  }
  const fs::path metrics = fs::path(config_.run.dir) / "metrics.jsonl";
  if (!follows_run_ || !fs::exists(metrics)) return known;
  const std::string text = read_file(metrics);
  bool is_recorded = false;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(rest.size(), line.size() + 1));
    const std::optional<RecordedStep> record = read_train_record(line);
    if (!record || record->step > step || record->step < known.step) continue;
    known = *record;
    is_recorded = true;
  }
  if (is_recorded && length_.epochs.next_taken(known.position) != known.position) {
    throw InputError(
        fmt::format("step {} of {} began at position {}, which these settings leave out; pass the "
                    "trainer.limit_train_batches, data.drop_last and data.epoch_batch_size that it had then",
                    known.step, config_.run.dir, known.position));
  }
  return known;
}

int64_t DataView::step_over(int64_t position) const {
  position = length_.epochs.next_taken(position);
  for (const Span& range : skipped_) {
    if (range.first <= position) position = length_.epochs.next_taken(std::max(position, range.end));
  }
  return position;
}

// Returns where the next skipped range begins, or else the end of the run.
int64_t DataView::next_skipped(int64_t position) const {
  const auto next = std::ranges::upper_bound(skipped_, position, {}, &Span::first);
  return next == skipped_.end() ? length_.max_samples : std::min(next->first, length_.max_samples);
}

DataView::Span DataView::step(int64_t step) const {
  auto [reached, position] = last_known(step);
  // A batch that meets a skipped range is cut short there.
  for (position = step_over(position); reached < step && position < length_.max_samples;
       position = step_over(position)) {
    const int64_t end = next_skipped(position);
    const int64_t room = length_.epochs.batches_between(position, end, length_.batch_size);
    const int64_t steps = std::min(step - reached, room);
    reached += steps;
    position = steps < room ? length_.epochs.start_of_batch(position, steps, length_.batch_size) : end;
  }
  if (position >= length_.max_samples) {
    config_.refuse("trainer.max_epochs",
                   fmt::format("ends the run at step {}; ask for an earlier one", reached - 1));
  }
  return batch_between(position, next_skipped(position));
}

DataView::Span DataView::batch_at(int64_t position) const {
  if (position >= length_.max_samples) {
    config_.refuse(
        "trainer.max_epochs",
        fmt::format("ends the run before position {}; ask for an earlier one", length_.max_samples));
  }
  if (const int64_t next = length_.epochs.next_taken(position); next != position) {
    throw InputError(
        fmt::format("each epoch of this run takes its first {} positions of {}, so no batch holds position "
                    "{}; the next epoch starts at {}",
                    length_.epochs.taken.value_or(0), length_.epochs.size, position, next));
  }
  return batch_between(position, length_.max_samples);
}

DataView::Span DataView::batch_between(int64_t first, int64_t end) const {
  return {first, length_.epochs.end_of_batch(first, end, length_.batch_size)};
}

// A checkpoint's cursors are valid back to the position at which its sources or their mixture last changed.
void DataView::go_to(int64_t position) {
  Dataset& train = *task_.train;
  const Cursors from_the_start = train.cursors_at(0);
  for (const Manifest& manifest : saved_) {
    train.resume_at(manifest.progress.samples, manifest.cursors);
    if (Mixture::since(train.cursors_at(manifest.progress.samples)) <= position) return;
  }
  if (saved_.empty()) return;
  train.resume_at(0, from_the_start);
  warn(fmt::format(
      "no checkpoint of {} has this data.train at this position; showing a run that had it from the start",
      config_.run.dir));
}

}  // namespace trainer
