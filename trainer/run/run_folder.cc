#include "trainer/run/run_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "trainer/checkpoint/checkpoint_directory.h"
#include "trainer/config/parse.h"
#include "trainer/metrics/console.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

// Tells our config.yaml from a file of the user's, which must not be overwritten.
constexpr std::string_view kConfigHeader = "# The resolved settings of the run in this folder.\n";

void write_config(const fs::path& folder, const Config& config) {
  with_retries([&] { replace_file(folder / "config.yaml", std::string(kConfigHeader) + to_yaml(config)); });
}

void refuse_to_move(const fs::path& folder, const fs::path& needed) {
  const fs::path outer = fs::canonical(folder);
  const fs::path inner = fs::weakly_canonical(needed);
  if (std::ranges::mismatch(outer, inner).in1 == outer.end()) {
    throw InputError(fmt::format("--fresh cannot move {} aside, since {} is in it; choose another run.dir",
                                 folder.string(), needed.string()));
  }
}

}  // namespace

RunFolder::RunFolder(fs::path path, bool fresh) : path_(std::move(path)), fresh_(fresh) {
  if (!fs::exists(path_)) return;
  if (!fs::is_directory(path_)) {
    throw InputError(fmt::format("run.dir {} is a file; name a folder", path_.string()));
  }
  if (Checkpoint::is_at(path_)) {
    throw InputError(fmt::format(
        "run.dir {} is a checkpoint; name a run's folder, and this in checkpoint.from", path_.string()));
  }
  lock_.emplace(path_);
  for (const fs::path& file : {config_file(), metrics_file()}) {
    if (fs::exists(file) && !holds_run()) {
      throw InputError(fmt::format(
          "{} was not written by a run, and would be overwritten; choose another run.dir", file.string()));
    }
  }
  if (!fresh_) past_ = read_past_attempts(metrics_file());
}

std::optional<Config> RunFolder::saved_config() const {
  if (fresh_ || !fs::exists(config_file())) return std::nullopt;
  return parse_saved_config(read_file(config_file()), config_file().string());
}

void RunFolder::check_records(std::optional<int64_t> resumed_step) const {
  const CheckpointDirectory directory(path_);
  if (resumed_step) {
    if (past_.saved_step > resumed_step && !fs::exists(directory.folder_of(*past_.saved_step))) {
      warn(fmt::format("{} is gone, so the run goes back to step {}",
                       directory.folder_of(*past_.saved_step).string(), *resumed_step));
    }
  } else if (past_.saved_step) {
    throw InputError(
        fmt::format("{} records a checkpoint at step {}, but {} {}; put the checkpoints back (is their disk "
                    "mounted?), or "
                    "start anew with --fresh",
                    metrics_file().string(), *past_.saved_step, directory.folder().string(),
                    fs::exists(directory.folder()) ? "holds none" : "is gone"));
  } else if (past_.finished_step > 0) {
    throw InputError(fmt::format(
        "{} finished at step {} without a checkpoint, so it cannot go on from there; start anew with --fresh",
        path_.string(), past_.finished_step));
  } else if (past_.trained_step > 0) {
    warn(fmt::format("{} reached step {} but ended before its first checkpoint, so it starts again",
                     path_.string(), past_.trained_step));
  }
}

void RunFolder::begin(const Config& config, const std::vector<Fingerprint>& data) {
  if (fresh_ && lock_ && holds_run()) {
    refuse_to_move(path_, fs::current_path());
    for (const Fingerprint& file : data) refuse_to_move(path_, file.path);
    if (config.checkpoint.from) refuse_to_move(path_, *config.checkpoint.from);
    say(fmt::format("moved the old run to {}", move_aside(fs::canonical(path_)).string()));
    lock_.reset();
  }
  if (!lock_) {
    std::error_code error;
    fs::create_directories(fs::is_symlink(path_) ? path_.parent_path() / fs::read_symlink(path_) : path_,
                           error);
    if (error)
      config.refuse("run.dir", fmt::format("{} cannot be created: {}", path_.string(), error.message()));
    lock_.emplace(path_);
    if (holds_run()) throw Error(fmt::format("{}: another run took this folder just now", path_.string()));
  }
  lock_->announce();
  write_config(path_, config);
  const CheckpointDirectory directory(path_);
  directory.create();
  watched_folder_.emplace(path_);
  watched_checkpoints_.emplace(directory.folder());
}

bool RunFolder::holds_run() const {
  return !CheckpointDirectory(path_).newest_first().empty() ||
         (fs::exists(config_file()) && read_file(config_file()).starts_with(kConfigHeader));
}

void RunFolder::check_lock() const {
  if (!is_held()) {
    throw Error(
        fmt::format("{}: a run on another host took the folder while this one stood still, and goes on alone",
                    path_.string()));
  }
}

std::optional<std::string> RunFolder::lost_reason() {
  const std::scoped_lock lock(lost_mutex_);
  if (lost_reason_) return lost_reason_;
  // In this order, the folder is named as the cause even if it goes between the two looks.
  const std::optional<std::string> of_checkpoints = watched_checkpoints_->change();
  lost_reason_ = watched_folder_->change();
  if (!lost_reason_) lost_reason_ = of_checkpoints;
  return lost_reason_;
}

std::optional<fs::path> RunFolder::usable_location() const {
  std::optional<fs::path> folder = watched_folder_->location();
  if (!folder) return std::nullopt;
  // A checkpoints/ that has taken the place of ours may be another run's, or a bare mount point.
  const fs::path checkpoints = CheckpointDirectory(*folder).folder();
  const bool foreign =
      fs::exists(fs::symlink_status(checkpoints)) && !watched_checkpoints_->is_at(checkpoints);
  return foreign ? std::nullopt : folder;
}

fs::path RunFolder::create_rescue_folder(const Config& config) const {
  const fs::path whole = fs::absolute(path_).lexically_normal();
  for (int number = 1;; ++number) {
    fs::path folder =
        fmt::format("{}.rescued-{}", (whole.has_filename() ? whole : whole.parent_path()).string(), number);
    if (fs::exists(fs::symlink_status(folder)) || !fs::create_directory(folder)) continue;
    Config moved = config;
    moved.run.dir = folder.string();
    write_config(folder, moved);
    return folder;
  }
}

}  // namespace trainer
