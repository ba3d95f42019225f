#include "trainer/checkpoint/checkpoint_directory.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <ranges>

#include "trainer/checkpoint/part_writer.h"
#include "trainer/metrics/console.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStepPrefix = "step-";
constexpr std::string_view kPartialPrefix = "partial";

std::optional<double> score_of(const fs::path& checkpoint) {
  try {
    return read_manifest(checkpoint / kManifestName).progress.score;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

void create_folder(const fs::path& folder) {
  with_retries([&] {
    std::error_code error;
    fs::create_directory(folder, error);
    if (error) throw Error(fmt::format("{}: cannot create: {}", folder.string(), error.message()));
  });
}

}  // namespace

fs::path CheckpointDirectory::folder_of(int64_t step) const {
  return folder_ / fmt::format("{}{:08}", kStepPrefix, step);
}

std::map<int64_t, fs::path, std::greater<>> CheckpointDirectory::newest_first() const {
  std::map<int64_t, fs::path, std::greater<>> folders;
  if (!fs::is_directory(folder_)) return folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    const std::string name = entry.path().filename().string();
    const size_t digits = name.size() - kStepPrefix.size();
    if (name.starts_with(kStepPrefix) && digits >= 8 && digits <= 18 &&
        name.find_first_not_of("0123456789", kStepPrefix.size()) == std::string::npos) {
      folders[std::stoll(name.substr(kStepPrefix.size()))] = entry.path();
    }
  }
  return folders;
}

std::vector<int64_t> CheckpointDirectory::best_first() const {
  const Index index = read_index(/*with_scores=*/true);
  const auto steps = std::views::values(index.ranking);
  return {steps.begin(), steps.end()};
}

void CheckpointDirectory::create() const {
  create_folder(folder_);
  with_retries([&] { sync_folder(folder_.parent_path()); });
}

fs::path CheckpointDirectory::create_partial() const {
  fs::path partial = unused_name();
  create_folder(partial);
  return partial;
}

void CheckpointDirectory::remove_partials() const {
  if (!fs::is_directory(folder_)) return;
  std::error_code ignored;  // What stays does no harm, and the next attempt tries again.
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (entry.path().filename().string().starts_with(kPartialPrefix)) fs::remove_all(entry.path(), ignored);
  }
}

void CheckpointDirectory::commit(const fs::path& partial, const Manifest& manifest) {
  write_durably(partial / kManifestName, to_text(manifest));
  const fs::path folder = folder_of(manifest.progress.step);
  with_retries([&] {
    if (!fs::exists(partial) && fs::exists(folder)) {  // An earlier try renamed it, and then failed to sync.
      sync_folder(folder_);
      return;
    }
    if (fs::exists(folder)) move_aside(folder);  // The resume passed over it as damaged.
    rename_durably(partial, folder);
  });
  if (index_) index_->add(manifest.progress.step, manifest.progress.score);
}

void CheckpointDirectory::amend(int64_t step, const std::function<void(Manifest&)>& edit) {
  const fs::path file = folder_of(step) / kManifestName;
  with_retries([&] {
    Manifest manifest = read_manifest(file);
    edit(manifest);
    replace_file(file, to_text(manifest));
    if (index_) index_->add(step, manifest.progress.score);
  });
}

fs::path CheckpointDirectory::keep_mark(int64_t step) const {
  return folder_.parent_path() / "keep" / folder_of(step).filename();
}

void CheckpointDirectory::keep_for_good(int64_t step) const {
  const fs::path mark = keep_mark(step);
  create_folder(mark.parent_path());
  with_retries([&] {
    replace_file(mark, "The checkpoint of this name is never deleted while this file exists.\n");
    sync_folder(folder_.parent_path());
  });
}

// Steps after `newest` are damaged ones that a resume passed over; they must not push out the good.
void CheckpointDirectory::prune(int64_t newest, const Retention& retention) {
  const auto is_there = [&](int64_t step) { return fs::exists(folder_of(step)); };
  // If one of the best has been deleted by hand, another takes its place.
  if (!index_ || !std::ranges::all_of(index_->chosen(newest, retention), is_there))
    index_ = read_index(/*with_scores=*/retention.best > 0);
  if (std::ssize(index_->scores) <= retention.last) return;
  const auto older =
      std::ranges::next(index_->scores.lower_bound(newest), retention.last, index_->scores.end());
  if (older == index_->scores.end()) return;

  const std::set<int64_t> chosen = index_->chosen(newest, retention);
  const std::vector<int64_t> steps(index_->prunable.begin(), index_->prunable.upper_bound(older->first));
  for (const int64_t step : std::views::reverse(steps)) {
    if (chosen.contains(step) || step == retention.decay_start) continue;
    if ((retention.every && step > 0 && step % *retention.every == 0) || fs::exists(keep_mark(step))) {
      index_->prunable.erase(step);
    } else {
      remove(folder_of(step));
      index_->erase(step);
    }
  }
}

void CheckpointDirectory::remove_after(int64_t step) {
  for (const auto& [other, folder] : newest_first()) {
    if (other <= step) break;
    if (fs::exists(keep_mark(other))) {
      warn(fmt::format("the rollback has moved {} to {}", folder.string(), move_aside(folder).string()));
      fs::remove(keep_mark(other));
    } else {
      remove(folder);
    }
    if (index_) index_->erase(other);
  }
}

CheckpointDirectory::Index CheckpointDirectory::read_index(bool with_scores) const {
  Index index;
  for (const auto& [step, folder] : newest_first())
    index.add(step, with_scores ? score_of(folder) : std::nullopt);
  return index;
}

void CheckpointDirectory::Index::add(int64_t step, std::optional<double> score) {
  erase(step);
  if (score && !std::isfinite(*score)) score.reset();
  scores[step] = score;
  if (score) ranking.emplace(*score, step);
  prunable.insert(step);
}

void CheckpointDirectory::Index::erase(int64_t step) {
  if (const auto entry = scores.extract(step); entry && entry.mapped())
    ranking.erase({*entry.mapped(), step});
  prunable.erase(step);
}

std::set<int64_t> CheckpointDirectory::Index::chosen(int64_t newest, const Retention& retention) const {
  std::set<int64_t> steps;
  for (const auto& [score, step] : ranking) {
    if (std::ssize(steps) == retention.best) break;
    if (step <= newest) steps.insert(step);
  }
  if (retention.good_step) {
    if (const auto good = scores.lower_bound(std::min(newest, *retention.good_step)); good != scores.end())
      steps.insert(good->first);
  }
  return steps;
}

fs::path CheckpointDirectory::unused_name() const {
  std::random_device random;
  return folder_ / fmt::format("{}-{:08x}{:08x}", kPartialPrefix, random(), random());
}

void CheckpointDirectory::remove(const fs::path& checkpoint) const {
  // Renaming first means that a kill leaves no half-deleted checkpoint.
  const fs::path doomed = unused_name();
  with_retries([&] {
    if (fs::exists(checkpoint)) rename_durably(checkpoint, doomed);
  });
  std::error_code ignored;  // What stays does no harm, and the next attempt removes it.
  fs::remove_all(doomed, ignored);
}

}  // namespace trainer
