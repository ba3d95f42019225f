#include "comm/launch/stop_signals.h"

#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>

#include "core/error.h"

namespace trainer {
namespace {

std::atomic<int> first_signal = 0;
std::atomic<int64_t> first_interrupt_ms = 0;

void on_signal(int number) {
  int none = 0;
  first_signal.compare_exchange_strong(none, number);
  if (number != SIGINT) return;
  // One Ctrl-C may come twice: from the terminal, and from a launcher that passes it on.
  timespec time{};
  ::clock_gettime(CLOCK_MONOTONIC, &time);
  const int64_t now = time.tv_sec * 1000 + time.tv_nsec / 1000000;
  int64_t first = 0;
  if (!first_interrupt_ms.compare_exchange_strong(first, now) && now - first >= 1000) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
}

}  // namespace

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (const int number : {SIGTERM, SIGINT, SIGUSR1}) {
    ensure(::sigaction(number, &action, nullptr) == 0, "a signal cannot be caught");
  }
}

int stop_signal() { return first_signal; }

}  // namespace trainer
