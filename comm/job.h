// The ranks of one run, joined by a control channel that carries small messages and the first error.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "comm/launcher.h"
#include "core/error.h"
#include "core/immovable.h"

namespace trainer {

class Job : public Immovable {
 public:
  using FailureHook = std::function<void(ExitStatus status, const std::string& message)>;

  // Meets the other ranks. A job of one opens no socket.
  explicit Job(const Launch& launch);

  const Launch& launch() const;
  int rank() const;
  int size() const;
  bool is_leader() const { return rank() == 0; }

  // Every rank calls these in the same order; they block until all have.
  std::vector<std::string> all_gather(const std::string& message);
  std::string broadcast(const std::string& leaders_message);
  void barrier();
  // The last call of a job that went well. A rank that disappears before it fails the job.
  void finish();

  // Ends every rank with one status. The leader prints the job's first error, once, as "error: ...".
  [[noreturn]] void fail(ExitStatus status, const std::string& message);
  // Runs on the leader, on any thread, just before a failed job exits. An empty hook removes it.
  void on_failure(FailureHook hook);
};

}  // namespace trainer
