// Turns SIGTERM, SIGINT and SIGUSR1 into a wish to stop, which the training loop asks for.
#pragma once

namespace trainer {

// For the rest of the process's life. A second SIGINT, a second or more after the first, ends it at once.
void catch_stop_signals();

// The number of the first that has come, or 0.
int stop_signal();

}  // namespace trainer
