// Turns signals into values that a loop can wait for, whichever thread they interrupt.
#pragma once

#include <csignal>
#include <map>
#include <optional>
#include <vector>

#include "comm/net/socket.h"
#include "core/immovable.h"

namespace trainer {

// At most one may exist at a time. Signals that the process was told to ignore, as by nohup, stay ignored.
class SignalQueue : public Immovable {
 public:
  struct Signal {
    int number;
    // The kernel sends the terminal's interrupt key, for example, to the whole process group.
    bool from_kernel;
  };

  explicit SignalQueue(const std::vector<int>& numbers);
  ~SignalQueue() override { restore_handlers(); }

  // The descriptor is readable while a signal is queued.
  const FileDescriptor& descriptor() const { return reader_; }
  // Returns nothing if the deadline passes first.
  std::optional<Signal> next(Deadline deadline);
  // Makes the process ignore these signals once the queue is gone.
  void ignore_afterwards();
  // This is safe to call between fork and exec.
  void restore_handlers() const;

 private:
  FileDescriptor reader_;
  FileDescriptor writer_;
  std::map<int, struct sigaction> previous_;
};

}  // namespace trainer
