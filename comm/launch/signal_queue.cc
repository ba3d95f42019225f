#include "comm/launch/signal_queue.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>

#include "core/error.h"

namespace trainer {
namespace {

std::atomic<int> handler_pipe = -1;  // This is global because a signal handler takes no argument of ours.

void queue_signal(int number, siginfo_t* info, void* /*context*/) {
  const int saved_errno = errno;
  const SignalQueue::Signal signal{number, info->si_code == SI_KERNEL};
  // A full pipe drops the signal, as the kernel does with one that is already pending.
  [[maybe_unused]] const ssize_t written = ::write(handler_pipe, &signal, sizeof(signal));
  errno = saved_errno;
}

}  // namespace

SignalQueue::SignalQueue(const std::vector<int>& numbers) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0)
    throw Error("cannot open a pipe: " + system_error_text());
  reader_ = FileDescriptor(ends[0]);
  writer_ = FileDescriptor(ends[1]);
  handler_pipe = writer_.get();

  struct sigaction action{};
  action.sa_sigaction = queue_signal;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  for (const int number : numbers) {
    ensure(::sigaction(number, nullptr, &previous_[number]) == 0, "an unknown signal");
    // To ignore SIGCHLD would discard the children's exit statuses.
    if (previous_[number].sa_handler == SIG_IGN && number != SIGCHLD) continue;
    ensure(::sigaction(number, &action, nullptr) == 0, "a signal that cannot be caught");
  }
}

std::optional<SignalQueue::Signal> SignalQueue::next(Deadline deadline) {
  Signal signal{};
  while (wait_for_event(reader_, POLLIN, deadline)) {
    if (::read(reader_.get(), &signal, sizeof(signal)) == sizeof(signal)) return signal;
  }
  return std::nullopt;
}

void SignalQueue::ignore_afterwards() {
  for (auto& [number, action] : previous_) {
    if (number == SIGCHLD) continue;
    action = {};
    action.sa_handler = SIG_IGN;
  }
}

void SignalQueue::restore_handlers() const {
  for (const auto& [number, action] : previous_) ::sigaction(number, &action, nullptr);
}

}  // namespace trainer
