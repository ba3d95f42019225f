// The processes that the built-in launcher starts on this host for one attempt.
#pragma once

#include <sys/types.h>

#include <set>
#include <string>
#include <vector>

#include "comm/health/phase_board.h"
#include "comm/launch/node_link.h"
#include "comm/launch/signal_queue.h"

namespace trainer {

// While it exists, signals to this process are passed on to them. None outlives it.
class Workers : public Immovable {
 public:
  explicit Workers(NodeLink& link) : link_(link) {}
  ~Workers() override { kill_the_rest(); }

  void start(int count, const std::vector<std::string>& arguments, const LaunchOptions& options);
  // Returns the job's exit status once all have ended, and prints what they could not say themselves.
  int wait();
  // Whether wait() printed a cause.
  bool blamed() const { return blamed_; }
  // Whether the launcher has been sent a signal to pass on.
  bool signalled();
  // For a launcher that has only its exit status left to give, which a late signal would replace.
  void ignore_later_signals() { signals_.ignore_afterwards(); }

 private:
  struct Worker {
    int local_rank;
    pid_t pid;
    int status = 0;  // As waitpid gives it.
  };

  // The new process inherits the descriptors in `kept`.
  pid_t spawn(std::vector<std::string> arguments, std::vector<std::string> environment,
              const std::vector<int>& kept);
  void forward_signals();
  void collect_ended();
  void kill_the_rest();
  int blame(const Worker& worker, const std::string& cause);
  int verdict();

  NodeLink& link_;
  SignalQueue signals_{{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}};
  FileDescriptor phases_ = create_phase_board();
  std::set<int> received_;
  bool alone_ = true;  // The job has no other node.
  bool blamed_ = false;
  std::vector<Worker> running_;
  std::vector<Worker> ended_;  // In the order of their ends, without those that the launcher killed.
};

}  // namespace trainer
