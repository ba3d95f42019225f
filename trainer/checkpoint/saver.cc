#include "trainer/checkpoint/saver.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "trainer/checkpoint/replica_check.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWriteFailed = "failed";

double seconds_of(std::chrono::steady_clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

std::string encode(const std::vector<FileDigest>& files) {
  std::string text;
  for (const FileDigest& file : files) text += fmt::format("{} {} {}\n", file.name, file.bytes, file.xxh3);
  return text;
}

std::vector<FileDigest> decode(const std::vector<std::string>& messages) {
  std::vector<FileDigest> files;
  for (const std::string& message : messages) {
    std::istringstream words(message);
    for (FileDigest file; words >> file.name >> file.bytes >> file.xxh3;) files.push_back(file);
  }
  return files;
}

}  // namespace

Saver::Saver(Job& job, Device& device, StateDict& state, SaverOptions options)
    : job_(job),
      state_(state),
      options_(std::move(options)),
      directory_(options_.run),
      writer_(device, state, job.rank(), options_.buffer_bytes, [&job] { job.set_phase("saving"); }) {}

int64_t Saver::checkpoint_bytes() {
  int64_t bytes = 0;
  for (const int64_t share : job_.all_gather(writer_.bytes())) bytes += share;
  for (const auto& [name, contents] : options_.companions) bytes += std::ssize(contents);
  return bytes;
}

void Saver::begin(Manifest manifest, const Retention& retention) {
  const Clock::time_point called = Clock::now();
  job_.set_phase("saving");
  finish();
  const Clock::time_point start = Clock::now();
  state_.prepare_to_save();
  if (job_.size() > 1) compare_replicas(job_, state_.replica_digests(), manifest.progress.step);
  std::string name;
  if (job_.is_leader()) unless_lost([&] { name = directory_.create_partial().filename().string(); });
  name = job_.broadcast(name);
  if (name.empty()) return;
  const fs::path partial = directory_.folder() / name;
  writer_.start(partial);
  pending_ = Pending{std::move(manifest), retention, partial, start, Clock::now() - called};
}

bool Saver::amend(Manifest manifest, const Retention& retention) {
  finish();
  const int64_t step = manifest.progress.step;
  if (!job_.broadcast(job_.is_leader() && fs::exists(directory_.folder_of(step) / kManifestName)))
    return false;
  if (!job_.is_leader()) return true;
  unless_lost([&] {
    directory_.amend(step, [&](Manifest& stored) {
      manifest.files = stored.files;
      manifest.tokenizer = stored.tokenizer;  // The name must match the stored tokenizer files.
      stored = manifest;
    });
    directory_.prune(step, retention);
  });
  return true;
}

bool Saver::is_writing() {
  if (commit_.valid() && commit_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    commit_.get();
  return pending_ && !writer_.done();
}

void Saver::confirm() {
  if (!pending_) return;
  const Clock::time_point called = Clock::now();
  Pending save = *std::exchange(pending_, std::nullopt);
  std::optional<std::vector<FileDigest>> files = collect_files(save.partial);
  if (!files || !job_.is_leader()) return;
  save.manifest.files = std::move(*files);
  save.stall += Clock::now() - called;
  commit_ = std::async(std::launch::async,
                       [this, save = std::move(save)]() mutable { unless_lost([&] { commit(save); }); });
}

void Saver::finish() {
  confirm();
  if (commit_.valid()) commit_.get();
  job_.barrier();
}

void Saver::unless_lost(const std::function<void()>& action) const {
  try {
    if (!options_.folder_is_lost()) action();
  } catch (const std::runtime_error&) {
    if (!options_.folder_is_lost()) throw;
  }
}

std::optional<std::vector<FileDigest>> Saver::collect_files(const fs::path& partial) {
  std::string own;
  std::optional<std::string> failure;
  try {
    own = encode(writer_.finish());
  } catch (const Error& error) {
    own = kWriteFailed;
    failure = error.what();
  }
  const std::vector<std::string> messages = job_.all_gather(own);
  if (std::ranges::count(messages, kWriteFailed) == 0) return decode(messages);

  std::error_code ignored;  // The next attempt removes what stays.
  if (job_.is_leader()) fs::remove_all(partial, ignored);
  if (job_.broadcast(job_.is_leader() && options_.folder_is_lost())) return std::nullopt;
  if (failure) {
    throw Error(fmt::format("{}; earlier checkpoints are intact, so mend that and run the same command again",
                            *failure));
  }
  job_.barrier();  // The rank that failed ends the job instead of coming here.
  return std::nullopt;
}

void Saver::commit(Pending& save) {
  for (const auto& [name, contents] : options_.companions) {
    save.manifest.files.push_back(write_durably(save.partial / name, contents));
  }
  directory_.commit(save.partial, save.manifest);

  const int64_t step = save.manifest.progress.step;
  SaveReport report{.step = step,
                    .folder = fs::absolute(directory_.folder_of(step)).lexically_normal(),
                    .stall_seconds = seconds_of(save.stall),
                    .seconds = seconds_of(Clock::now() - save.start)};
  for (const FileDigest& file : save.manifest.files) report.bytes += file.bytes;
  options_.on_saved(report);
  directory_.prune(step, save.retention);
}

}  // namespace trainer
