// Lines for people. A closed pipe or a full disk behind them does not end a run.
#pragma once

#include <string>

namespace trainer {

// To standard output, flushed.
void say(const std::string& line);
// To standard error.
void warn(const std::string& message);

// "42s", "3m05s", "2h07m"
std::string duration_text(double seconds);

}  // namespace trainer
