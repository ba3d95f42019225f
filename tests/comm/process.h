// Runs a test program in a clean environment and captures what it prints.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/file.h"
#include "core/immovable.h"

namespace trainer::testing {

using Strings = std::vector<std::string>;

struct Outcome {
  int status = 0;  // Minus the signal, if one killed it.
  std::string out;
  std::string err;
};

// Killed when destroyed. A wait that lasts minutes throws.
class Process : public Immovable {
 public:
  // `command` is split at spaces, and starts with a program in this folder. `variables` hold NAME=VALUE.
  explicit Process(const std::string& command, Strings variables = {});
  ~Process() override;

  void signal(int number) const;
  // Returns all output so far.
  std::string wait_for_output(const std::string& text) const;
  Outcome wait();

 private:
  FileDescriptor out_;
  FileDescriptor err_;
  int pid_ = 0;
};

inline Outcome run(const std::string& command, const Strings& variables = {}) {
  return Process(command, variables).wait();
}

// What a launcher would give this rank of a job that no other test shares.
Strings open_mpi_variables(int rank, int size, const std::string& job = "job");
// The same, as if each rank had a host of its own, with rank 0 at this loopback port.
Strings spread_variables(int rank, int size, int port);
int free_port();

// One process per rank, with no launcher above them to tidy up.
std::vector<Outcome> run_unsupervised(int ranks, const std::string& command);

// Returns once that process, which need not be a child, has ended.
void wait_until_gone(int pid);

// Returns once every thread of that process has done what it can for now, and waits.
void wait_until_blocked(int pid);

// The start of an error that is blamed on `rank`.
std::string blamed_on(int rank);

}  // namespace trainer::testing
