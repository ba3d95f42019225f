// The built-in launcher: starts one copy of this program per rank, and again if they fail.
#include <fmt/format.h>

#include <csignal>
#include <cstdio>

#include "comm/launch/child_processes.h"
#include "comm/launch/launcher.h"
#include "core/error.h"

namespace trainer {
namespace {

void tell(const std::string& line) { std::fputs((line + "\n").c_str(), stderr); }

// A launcher without ranks has nothing to save, whatever handlers the program has set up for training.
void die_of_stop_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGUSR1}) {
    if (std::signal(number, SIG_DFL) == SIG_IGN) std::signal(number, SIG_IGN);
  }
}

}  // namespace

int launch_ranks(int count, const std::vector<std::string>& arguments, const LaunchOptions& options) {
  ensure(count >= 1, "a job needs a rank");
  die_of_stop_signals();
  for (int attempt = 0;; ++attempt) {
    NodeLink link(options, count, attempt);
    attempt = link.roster().attempt;  // This launcher may have replaced one that died.
    Workers workers(link);
    workers.start(count, attempt == 0 ? arguments : options.restart_arguments.value_or(arguments), options);
    const int status = workers.wait();
    if (is_failure(status) && options.node_rank > 0 && !workers.blamed()) {
      tell(fmt::format("node {}: the job failed; if no cause stands above, see node 0's output",
                       options.node_rank));
    }
    const bool wants_restart = status == static_cast<int>(ExitStatus::kFailed) &&
                               attempt < options.max_restarts && !workers.signalled() &&
                               (!options.may_restart || options.may_restart());
    if (!link.conclude(status, wants_restart) || workers.signalled()) {
      workers.ignore_later_signals();
      return status;
    }
    tell(fmt::format("warning: starting the job again: restart {} of {}", attempt + 1, options.max_restarts));
  }
}

}  // namespace trainer
