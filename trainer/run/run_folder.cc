#include "trainer/run/run_folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "trainer/checkpoint/shelf.h"
#include "trainer/config/parse.h"
#include "trainer/report/console.h"
#include "trainer/report/metrics_log.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

// Tells our config.yaml from a file of the user's, which must not be overwritten.
constexpr std::string_view kConfigHeader = "# The resolved settings of the run in this folder.\n";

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
}

std::optional<Config> RunFolder::saved_config() const {
  if (fresh_ || !fs::exists(config_file())) return std::nullopt;
  return parse_saved_config(read_file(config_file()), config_file().string());
}

int64_t RunFolder::finished_step() const { return fresh_ ? 0 : finished_step_in(metrics_file()); }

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
  with_retries([&] { replace_file(config_file(), std::string(kConfigHeader) + to_yaml(config)); });
}

bool RunFolder::holds_run() const {
  return !Shelf(path_).newest_first().empty() ||
         (fs::exists(config_file()) && read_file(config_file()).starts_with(kConfigHeader));
}

void RunFolder::check_lock() const {
  if (!is_held()) {
    throw Error(
        fmt::format("{}: a run on another host took the folder while this one stood still, and goes on alone",
                    path_.string()));
  }
}

}  // namespace trainer
