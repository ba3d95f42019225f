#include <csignal>

#include "trainer/cli/commands.h"

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);  // A reader of the console that goes away must not end the run.
  return trainer::run_command_line({argv + 1, argv + argc});
}
