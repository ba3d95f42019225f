// Turns SIGTERM, SIGINT and SIGUSR1 into a request to stop, which the training loop polls.
#pragma once

namespace trainer {

// Installs the handlers for the rest of the process's life. A second SIGINT, a second or more after the
// first, ends the process at once.
void catch_stop_signals();

// Returns the number of the first stop signal that has come, or 0.
int stop_signal();

}  // namespace trainer
