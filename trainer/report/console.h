// Lines for people. A closed pipe or a full disk behind them does not end a run.
#pragma once

#include <string>
#include <vector>

namespace trainer {

// To standard output, flushed.
void say(const std::string& line);
// To standard error.
void warn(const std::string& message);

// Keeps a progress bar below those lines, if standard output is a terminal. `wants_progress` says whether it
// is, and whether the bar is old enough to be drawn again.
bool wants_progress();
void show_progress(double share, const std::vector<std::string>& figures);
void hide_progress();

// "42s", "3m05s", "2h07m"
std::string duration_text(double seconds);

}  // namespace trainer
