// Writes all of the program's standard output, and its warnings. A pipe whose reader has left is no failure,
// so that `trainer keys | head` ends quietly.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace trainer {

// Writes a command's result, and throws if it cannot.
void print_result(std::string_view text);
// Writes a line. A failure must not end a run, so it is kept for `check_output`.
void say(const std::string& line);
// Throws if anything that was written to standard output has been lost.
void check_output();

// Writes a warning to standard error.
void warn(const std::string& message);

// A progress bar stays below the other output, if standard output is a terminal. `wants_progress` returns
// true if it is one, and the bar is old enough to be drawn again.
bool wants_progress();
void show_progress(double share, const std::vector<std::string>& fields);
void hide_progress();

// Returns a text such as "42s", "3m05s" or "2h07m".
std::string duration_text(double seconds);

// Returns a line such as "[=====>     ]  52%  loss 2.31  4m10s left", exactly `columns` wide. Where room is
// short, the last fields are left out.
std::string progress_bar(double share, const std::vector<std::string>& fields, size_t columns);

}  // namespace trainer
