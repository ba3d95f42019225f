// Keeps the signals that ask a run to stop away from libraries' threads, which may not expect EINTR.
#pragma once

#include <pthread.h>

#include <csignal>

#include "core/immovable.h"

namespace trainer {

// Threads that are started while it exists never take those signals. The job's own threads still do.
class BlockedSignals : public Immovable {
 public:
  BlockedSignals() {
    sigset_t blocked;
    ::sigemptyset(&blocked);
    for (const int number : {SIGINT, SIGTERM, SIGUSR1}) ::sigaddset(&blocked, number);
    ::pthread_sigmask(SIG_BLOCK, &blocked, &previous_);
  }
  ~BlockedSignals() override { ::pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_{};
};

}  // namespace trainer
