// The built-in launcher: starts one copy of this program per rank, and stays until all have ended.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <set>

#include "comm/launcher.h"
#include "comm/rendezvous.h"
#include "comm/signal_queue.h"
#include "core/error.h"

namespace trainer {
namespace {

// Ranks end each other. This is for those that cannot: frozen, or still waiting for one that never joined.
constexpr std::chrono::seconds kTimeToFollow(5);
constexpr int kCannotExecute = 127;
constexpr int kSignalStatusBase = 128;

// The real path gives the ranks this program's name in `ps`; the link works even if a build has replaced it.
std::string own_executable() {
  const std::filesystem::path link = "/proc/self/exe";
  std::error_code error;
  const std::filesystem::path path = std::filesystem::read_symlink(link, error);
  return std::filesystem::equivalent(path, link, error) ? path : link;
}

std::vector<char*> c_strings(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

// `settings` hold NAME=VALUE, and replace inherited variables of the same name.
std::vector<std::string> environment_with(const std::vector<std::string>& settings) {
  std::vector<std::string> environment = settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "="));
    const auto replaces = [&](const std::string& setting) {
      return setting.substr(0, setting.find('=')) == name;
    };
    if (std::ranges::none_of(settings, replaces)) environment.emplace_back(*entry);
  }
  return environment;
}

class Workers : public Immovable {
 public:
  ~Workers() override { kill_the_rest(); }

  // Starts the next rank, which inherits the descriptor `kept` unless that is negative.
  void start(std::vector<std::string> arguments, std::vector<std::string> environment, int kept) {
    const std::string executable = own_executable();
    const std::vector<char*> argv = c_strings(arguments);
    const std::vector<char*> envp = c_strings(environment);
    const pid_t launcher = ::getpid();
    const pid_t pid = ::fork();
    if (pid < 0) throw Error(fmt::format("cannot start rank {}: {}", started_, system_error_text()));
    if (pid == 0) {
      // The CUDA driver may have threads, so only async-signal-safe calls are allowed here.
      signals_.restore_handlers();
      const bool dies_with_launcher = ::prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && ::getppid() == launcher;
      if (dies_with_launcher && (kept < 0 || ::fcntl(kept, F_SETFD, 0) == 0)) {
        ::execve(executable.c_str(), argv.data(), envp.data());
      }
      ::_exit(kCannotExecute);
    }
    running_.push_back({started_++, pid});
  }

  int wait() {
    Deadline deadline = kNoDeadline;
    while (!running_.empty()) {
      const std::optional<SignalQueue::Signal> signal = signals_.next(deadline);
      if (!signal) break;
      if (signal->number != SIGCHLD) forward(*signal);
      collect_ended();
      const bool failing =
          std::ranges::any_of(ended_, [](const Worker& worker) { return worker.status != 0; });
      if (failing && deadline == kNoDeadline) deadline = deadline_in(kTimeToFollow);
    }
    kill_the_rest();
    return verdict();
  }

 private:
  struct Worker {
    int rank;
    pid_t pid;
    int status = 0;  // As waitpid gives it.
  };

  void forward(const SignalQueue::Signal& signal) {
    received_.insert(signal.number);
    const bool workers_have_it = signal.from_kernel && (signal.number == SIGINT || signal.number == SIGQUIT);
    if (workers_have_it) return;
    for (const Worker& worker : running_) ::kill(worker.pid, signal.number);
  }

  void collect_ended() {
    std::erase_if(running_, [&](Worker worker) {
      if (::waitpid(worker.pid, &worker.status, WNOHANG) == 0) return false;
      ended_.push_back(worker);
      return true;
    });
  }

  void kill_the_rest() {
    for (const Worker& worker : running_) ::kill(worker.pid, SIGKILL);
    for (const Worker& worker : running_) ::waitpid(worker.pid, nullptr, 0);
    running_.clear();
  }

  static int blame(const Worker& worker, const std::string& cause) {
    std::fputs(fmt::format("error: rank {} on {}: {}\n", worker.rank, host_name(), cause).c_str(), stderr);
    return static_cast<int>(ExitStatus::kFailed);
  }

  // Prints only what the ranks could not say themselves.
  int verdict() const {
    for (const Worker& worker : ended_) {
      if (!WIFSIGNALED(worker.status)) continue;
      const int signal = WTERMSIG(worker.status);
      if (received_.contains(signal) || signal == SIGPIPE) return kSignalStatusBase + signal;
      return blame(worker, fmt::format("killed by signal {} ({}){}", signal, ::strsignal(signal),
                                       signal == SIGKILL ? "; did the host run out of memory?" : ""));
    }
    const auto lost_peer = [](const Worker& worker) { return WEXITSTATUS(worker.status) == kPeerLostStatus; };
    const bool deserted = std::ranges::any_of(ended_, lost_peer);
    for (const Worker& worker : ended_) {
      const int status = WEXITSTATUS(worker.status);
      if (status == kCannotExecute) return blame(worker, "cannot execute " + own_executable());
      if (lost_peer(worker)) continue;
      if (deserted)
        return blame(worker, fmt::format("exited with status {} before the job finished", status));
      if (status != 0) return status;
    }
    return deserted ? blame(ended_.front(), "lost its connection to another rank") : 0;
  }

  SignalQueue signals_{{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}};
  std::set<int> received_;
  int started_ = 0;
  std::vector<Worker> running_;
  std::vector<Worker> ended_;  // In the order of their ends, without those that the launcher killed.
};

void start_ranks(Workers& workers, int count, std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), program_invocation_name);
  // Rank 0 inherits the socket itself, so no other program can take the port in between.
  const FileDescriptor listener = listen_on_port(MeetingPoint().host, 0);
  const std::string job_id = random_id();
  for (int rank = 0; rank < count; ++rank) {
    const int kept = rank == 0 ? listener.get() : -1;
    workers.start(
        arguments,
        environment_with({fmt::format("TRAINER_RANK={}", rank), fmt::format("TRAINER_RANKS={}", count),
                          fmt::format("TRAINER_PORT={}", port_of(listener)),
                          fmt::format("TRAINER_LISTENER={}", kept), "TRAINER_JOB_ID=" + job_id}),
        kept);
  }
}

}  // namespace

int launch_ranks(int count, const std::vector<std::string>& arguments) {
  ensure(count >= 1, "a job needs a rank");
  std::fflush(stdout);  // What the launcher has said comes before what the ranks say.
  Workers workers;
  start_ranks(workers, count, arguments);
  return workers.wait();
}

}  // namespace trainer
