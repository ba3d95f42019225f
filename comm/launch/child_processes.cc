// The built-in launcher: starts one copy of this program for each rank, and again if they fail.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/types.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "comm/health/phase_board.h"
#include "comm/health/stall_diagnosis.h"
#include "comm/launch/launcher.h"
#include "comm/launch/node_link.h"
#include "comm/launch/signal_queue.h"
#include "core/error.h"
#include "core/io/host.h"

namespace trainer {
namespace {

// Ranks normally end each other. The launcher kills those that are still running this long after a failure,
// since they are frozen or still wait for a rank that never joined.
constexpr std::chrono::seconds kTimeToFollow(5);
constexpr std::chrono::seconds kTimeToDie(30);  // A process inside a hung driver may never die.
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

// A rank that has ended can be signalled until it is waited for, so a failure here is a real one.
void send_signal(pid_t rank, int number) {
  if (::kill(rank, number) == 0) return;
  const std::string cause = system_error_text();
  std::fputs(fmt::format("warning: cannot send signal {} to process {}: {}\n", number, rank, cause).c_str(),
             stderr);
}

// Owns the ranks that the launcher starts on this host for one attempt. While it exists, signals to this
// process are passed on to them. None outlives it.
class ChildProcesses : public Immovable {
 public:
  explicit ChildProcesses(NodeLink& link) : link_(link) {}
  ~ChildProcesses() override { kill_the_rest(); }

  void start(int count, const std::vector<std::string>& arguments, const LaunchOptions& options);
  // Returns the job's exit status once all have ended, and prints what they could not say themselves.
  int wait();
  // Returns whether wait() printed a cause.
  bool blamed() const { return blamed_; }
  // Returns whether the launcher has been sent a signal to pass on.
  bool signalled();
  // Call this when only the exit status is left to give, which a late signal would replace.
  void ignore_later_signals() { signals_.ignore_afterwards(); }

 private:
  struct Child {
    int local_rank;
    pid_t pid;
    int status = 0;  // The status is encoded as waitpid gives it.
  };

  // The new process inherits the descriptors in `kept`.
  pid_t spawn(std::vector<std::string> arguments, std::vector<std::string> environment,
              const std::vector<int>& kept);
  void forward_signals();
  void collect_ended();
  void kill_the_rest();
  int blame(const Child& child, const std::string& cause);
  int exit_status();

  NodeLink& link_;
  SignalQueue signals_{{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}};
  FileDescriptor phases_ = create_phase_board();
  std::set<int> received_;
  bool alone_ = true;  // The job has no other node.
  bool blamed_ = false;
  std::vector<Child> running_;
  // Children are listed in the order in which they ended, without those that the launcher killed.
  std::vector<Child> ended_;
};

void ChildProcesses::start(int count, const std::vector<std::string>& arguments,
                           const LaunchOptions& options) {
  const RankAssignment& assignment = link_.assignment();
  const FileDescriptor listener = link_.take_listener();
  alone_ = options.nodes == 1;
  for (int local_rank = 0; local_rank < count; ++local_rank) {
    const int rank = assignment.first_rank + local_rank;
    std::vector<int> kept{phases_.get()};
    if (rank == 0) kept.push_back(listener.get());
    const std::vector<std::string> variables{fmt::format("TRAINER_RANK={}", rank),
                                             fmt::format("TRAINER_RANKS={}", assignment.world_size),
                                             fmt::format("TRAINER_LOCAL_RANK={}", local_rank),
                                             fmt::format("TRAINER_LOCAL_RANKS={}", count),
                                             "TRAINER_HOST=" + options.master_address,
                                             fmt::format("TRAINER_PORT={}", assignment.port),
                                             fmt::format("TRAINER_LISTENER={}", listener.get()),
                                             fmt::format("TRAINER_PHASES={}", phases_.get()),
                                             "TRAINER_JOB_ID=" + assignment.job_id};
    running_.push_back({local_rank, spawn(arguments, environment_with(variables), kept)});
  }
}

pid_t ChildProcesses::spawn(std::vector<std::string> arguments, std::vector<std::string> environment,
                            const std::vector<int>& kept) {
  arguments.insert(arguments.begin(), program_invocation_name);
  const std::string executable = own_executable();
  const std::vector<char*> argv = c_strings(arguments);
  const std::vector<char*> envp = c_strings(environment);
  const pid_t launcher = ::getpid();
  const pid_t pid = ::fork();
  if (pid < 0) throw Error("cannot start a rank: " + system_error_text());
  if (pid > 0) return pid;
  // The CUDA driver may have threads, so only async-signal-safe calls are allowed here.
  signals_.restore_handlers();
  const bool dies_with_launcher = ::prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && ::getppid() == launcher;
  const auto keep = [](int descriptor) { return ::fcntl(descriptor, F_SETFD, 0) == 0; };
  if (dies_with_launcher && std::ranges::all_of(kept, keep))
    ::execve(executable.c_str(), argv.data(), envp.data());
  ::_exit(kCannotExecute);
}

int ChildProcesses::wait() {
  const auto failed = [](const Child& child) {
    return !WIFEXITED(child.status) || is_failure(WEXITSTATUS(child.status));
  };
  for (Deadline deadline = kNoDeadline; !running_.empty();) {
    if ((link_.failure() || std::ranges::any_of(ended_, failed)) && deadline == kNoDeadline) {
      deadline = deadline_in(kTimeToFollow);
    }
    std::vector<pollfd> watched = link_.watched();
    watched.push_back({signals_.descriptor().get(), POLLIN});
    if (!wait_for_events(watched, deadline)) break;
    forward_signals();
    collect_ended();
  }
  const bool cut_short = !running_.empty();
  kill_the_rest();
  forward_signals();  // A signal to the whole process group may have reached the ranks first.
  const int status = exit_status();
  if (is_failure(status) || !cut_short) return status;
  if (link_.assignment().first_rank == 0)
    std::fputs("error: the job failed on another node; see its output\n", stderr);
  return link_.failure().value_or(static_cast<int>(ExitStatus::kFailed));
}

bool ChildProcesses::signalled() {
  forward_signals();
  return !received_.empty();
}

void ChildProcesses::forward_signals() {
  while (const std::optional<SignalQueue::Signal> signal = signals_.next(deadline_in({}))) {
    if (signal->number == SIGCHLD) continue;
    received_.insert(signal->number);
    const bool children_have_it =
        signal->from_kernel && (signal->number == SIGINT || signal->number == SIGQUIT);
    if (children_have_it) continue;
    for (const Child& child : running_) send_signal(child.pid, signal->number);
  }
}

void ChildProcesses::collect_ended() {
  std::erase_if(running_, [&](Child child) {
    const pid_t ended = ::waitpid(child.pid, &child.status, WNOHANG);
    if (ended < 0) throw Error("cannot learn how a rank ended: " + system_error_text());
    if (ended == 0) return false;
    ended_.push_back(child);
    return true;
  });
}

void ChildProcesses::kill_the_rest() {
  for (const Child& child : running_) send_signal(child.pid, SIGKILL);
  const Deadline deadline = deadline_in(kTimeToDie);
  for (const Child& child : running_) {
    while (::waitpid(child.pid, nullptr, WNOHANG) == 0 && !has_passed(deadline)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  running_.clear();
}

int ChildProcesses::blame(const Child& child, const std::string& cause) {
  const RankState state{link_.assignment().first_rank + child.local_rank,
                        host_name(),
                        {.phase = read_phase(phases_.get(), child.local_rank)}};
  std::fputs(fmt::format("error: {}\n", trainer::blame(state, cause)).c_str(), stderr);
  blamed_ = true;
  return static_cast<int>(ExitStatus::kFailed);
}

int ChildProcesses::exit_status() {
  for (const Child& child : ended_) {
    if (!WIFSIGNALED(child.status)) continue;
    const int signal = WTERMSIG(child.status);
    if (received_.contains(signal) || signal == SIGPIPE) return kSignalStatusBase + signal;
    return blame(child, fmt::format("killed by signal {} ({}){}", signal, ::strsignal(signal),
                                    signal == SIGKILL ? "; did the host run out of memory?" : ""));
  }
  const auto lost_peer = [](const Child& child) { return WEXITSTATUS(child.status) == kPeerLostStatus; };
  const bool peer_was_lost = std::ranges::any_of(ended_, lost_peer);
  int stopped = 0;
  for (const Child& child : ended_) {
    const int status = WEXITSTATUS(child.status);
    if (status == kCannotExecute) return blame(child, "cannot execute " + own_executable());
    if (lost_peer(child)) continue;
    if (peer_was_lost)
      return blame(child, fmt::format("exited with status {} before the job finished", status));
    if (is_failure(status)) return status;
    stopped = std::max(stopped, status);
  }
  if (!peer_was_lost) return stopped;
  // A rank has reported the loss of one on another node.
  return alone_ ? blame(ended_.front(), "lost its connection to another rank")
                : static_cast<int>(ExitStatus::kFailed);
}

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
    attempt = link.assignment().attempt;  // This launcher may have replaced one that died.
    ChildProcesses children(link);
    children.start(count, attempt == 0 ? arguments : options.restart_arguments.value_or(arguments), options);
    const int status = children.wait();
    if (is_failure(status) && options.node_rank > 0 && !children.blamed()) {
      tell(fmt::format("node {}: the job failed; if no cause stands above, see node 0's output",
                       options.node_rank));
    }
    const bool wants_restart = status == static_cast<int>(ExitStatus::kFailed) &&
                               attempt < options.max_restarts && !children.signalled() &&
                               (!options.may_restart || options.may_restart());
    if (!link.conclude(status, wants_restart) || children.signalled()) {
      children.ignore_later_signals();
      return status;
    }
    tell(fmt::format("warning: starting the job again: restart {} of {}", attempt + 1, options.max_restarts));
  }
}

}  // namespace trainer
