#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "trainer/cli/command.h"

namespace {

// With these ignored, a closed pipe or a limit on file sizes makes a write fail, which can be reported.
bool survive_failed_writes() {
  return std::signal(SIGPIPE, SIG_IGN) != SIG_ERR && std::signal(SIGXFSZ, SIG_IGN) != SIG_ERR;
}

// If a standard descriptor were closed, the next file to be opened would take its number and receive the
// console's lines. The stand-in is read-only, so that writing to it still fails.
bool reserve_standard_descriptors() {
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(descriptor, F_GETFD) < 0 && ::open("/dev/null", O_RDONLY) != descriptor) return false;
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  if (!survive_failed_writes() || !reserve_standard_descriptors()) {
    std::perror("error: cannot set up signals and standard streams");
    return static_cast<int>(trainer::ExitStatus::kFailed);
  }
  return trainer::run_command_line({argv + 1, argv + argc});
}
