// Keeps the signals that ask a run to stop away from libraries' threads, which may not expect EINTR.
#pragma once

#include <pthread.h>

#include <csignal>

#include "core/error.h"
#include "core/immovable.h"

namespace trainer {

// Threads that are started while it exists never take those signals. The job's own threads still do.
class BlockedSignals : public Immovable {
 public:
  BlockedSignals() {
    sigset_t blocked;
    ensure(::sigemptyset(&blocked) == 0, "cannot make a set of signals");
    for (const int number : {SIGINT, SIGTERM, SIGUSR1})
      ensure(::sigaddset(&blocked, number) == 0, "an unknown signal");
    ensure(::pthread_sigmask(SIG_BLOCK, &blocked, &previous_) == 0, "cannot block signals");
  }
  // The call fails only for an unknown first argument.
  ~BlockedSignals() override { ::pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

 private:
  sigset_t previous_{};
};

}  // namespace trainer
