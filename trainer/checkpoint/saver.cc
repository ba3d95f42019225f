#include "trainer/checkpoint/saver.h"

#include <fmt/format.h>

#include <sstream>
#include <utility>

#include "trainer/checkpoint/replicas.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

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

Saver::Saver(Job& job, Device& device, LogicalState& state, SaverOptions options)
    : job_(job),
      state_(state),
      options_(std::move(options)),
      shelf_(options_.run),
      writer_(device, state, job.rank(), options_.buffer_bytes, [&job] { job.set_phase("saving"); }) {}

int64_t Saver::checkpoint_bytes() {
  int64_t bytes = 0;
  for (const std::string& share : job_.all_gather(std::to_string(writer_.bytes())))
    bytes += std::stoll(share);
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
  const fs::path partial =
      shelf_.folder() / job_.broadcast(job_.is_leader() ? shelf_.create_partial().filename().string() : "");
  or_discard(partial, [&] { writer_.start(partial); });
  pending_ = Pending{std::move(manifest), retention, partial, start, Clock::now() - called};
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
  std::vector<FileDigest> own_files;
  or_discard(save.partial, [&] { own_files = writer_.finish(); });
  save.manifest.files = decode(job_.all_gather(encode(own_files)));
  save.stall += Clock::now() - called;
  if (job_.is_leader()) commit_ = std::async(std::launch::async, &Saver::commit, this, std::move(save));
}

void Saver::finish() {
  confirm();
  if (commit_.valid()) commit_.get();
  job_.barrier();
}

void Saver::or_discard(const fs::path& partial, const std::function<void()>& write) {
  try {
    write();
  } catch (const Error& error) {
    std::error_code ignored;  // The next attempt removes what stays.
    fs::remove_all(partial, ignored);
    throw Error(fmt::format("{}; earlier checkpoints are intact, so mend that and run the same command again",
                            error.what()));
  }
}

void Saver::commit(Pending save) const {
  for (const auto& [name, contents] : options_.companions) {
    save.manifest.files.push_back(write_durably(save.partial / name, contents));
  }
  shelf_.commit(save.partial, save.manifest);

  const int64_t step = save.manifest.progress.step;
  SaveReport report{.step = step,
                    .folder = fs::absolute(shelf_.folder_of(step)).lexically_normal(),
                    .stall_seconds = seconds_of(save.stall),
                    .seconds = seconds_of(Clock::now() - save.start)};
  for (const FileDigest& file : save.manifest.files) report.bytes += file.bytes;
  options_.on_saved(report);
  shelf_.prune(step, save.retention);
}

}  // namespace trainer
