#include "trainer/checkpoint/shelf.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>
#include <utility>

#include "trainer/checkpoint/part_writer.h"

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

}  // namespace

fs::path Shelf::folder_of(int64_t step) const { return folder_ / fmt::format("{}{:08}", kStepPrefix, step); }

std::map<int64_t, fs::path, std::greater<>> Shelf::newest_first() const {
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

std::vector<int64_t> Shelf::best_first() const {
  std::set<std::pair<double, int64_t>> ranking;
  for (const auto& [step, folder] : newest_first()) {
    if (const auto score = score_of(folder); score && std::isfinite(*score)) ranking.emplace(*score, step);
  }
  std::vector<int64_t> steps;
  steps.reserve(ranking.size());
  for (const auto& [score, step] : ranking) steps.push_back(step);
  return steps;
}

fs::path Shelf::create_partial() const {
  fs::path partial = unused_name();
  with_retries([&] {
    std::error_code error;
    fs::create_directories(partial, error);
    if (error) throw Error(fmt::format("{}: cannot create: {}", partial.string(), error.message()));
  });
  return partial;
}

void Shelf::remove_partials() const {
  if (!fs::is_directory(folder_)) return;
  std::error_code ignored;  // What stays does no harm, and the next attempt tries again.
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (entry.path().filename().string().starts_with(kPartialPrefix)) fs::remove_all(entry.path(), ignored);
  }
}

void Shelf::commit(const fs::path& partial, const Manifest& manifest) const {
  write_durably(partial / kManifestName, to_text(manifest));
  const fs::path folder = folder_of(manifest.progress.step);
  with_retries([&] {
    if (!fs::exists(partial) && fs::exists(folder)) {  // An earlier try renamed it, and then failed to sync.
      sync_folder(folder_);
      return;
    }
    if (fs::exists(folder)) move_aside(folder);  // A damaged checkpoint that the resume passed over.
    rename_durably(partial, folder);
  });
  with_retries([&] { sync_folder(folder_.parent_path()); });  // The shelf itself may be new.
}

void Shelf::amend(int64_t step, const std::function<void(Manifest&)>& edit) const {
  const fs::path file = folder_of(step) / kManifestName;
  with_retries([&] {
    Manifest manifest = read_manifest(file);
    edit(manifest);
    replace_file(file, to_text(manifest));
  });
}

void Shelf::prune(int64_t newest, const Retention& retention) const {
  // Later steps are damaged ones that a resume passed over; they must not push out the good.
  std::vector<int64_t> best = retention.best > 0 ? best_first() : std::vector<int64_t>{};
  std::erase_if(best, [&](int64_t step) { return step > newest; });
  best.resize(std::min(std::ssize(best), retention.best));

  int64_t last = retention.last;
  int64_t good_step = retention.good_step.value_or(-1);
  for (const auto& [step, folder] : newest_first()) {
    if (step > newest) continue;
    const bool recent = last-- > 0;
    const bool good = step <= good_step;
    if (good) good_step = -1;
    const bool milestone = retention.every && step > 0 && step % *retention.every == 0;
    if (!recent && !good && !milestone && std::ranges::find(best, step) == best.end()) remove(folder);
  }
}

void Shelf::remove_after(int64_t step) const {
  for (const auto& [other, folder] : newest_first()) {
    if (other > step) remove(folder);
  }
}

fs::path Shelf::unused_name() const {
  std::random_device random;
  return folder_ / fmt::format("{}-{:08x}{:08x}", kPartialPrefix, random(), random());
}

void Shelf::remove(const fs::path& checkpoint) const {
  const fs::path doomed = unused_name();  // So that a kill leaves no half-deleted checkpoint.
  with_retries([&] {
    if (fs::exists(checkpoint)) rename_durably(checkpoint, doomed);
  });
  std::error_code ignored;  // As in remove_partials.
  fs::remove_all(doomed, ignored);
}

}  // namespace trainer
