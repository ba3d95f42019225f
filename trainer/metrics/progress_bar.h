// The line that shows, on a terminal, how far a run has come.
#pragma once

#include <string>
#include <vector>

namespace trainer {

// "[=====>     ]  52%  loss 2.31  4m10s left", exactly `columns` wide. Where room is short, the last figures
// are left out.
std::string progress_bar(double share, const std::vector<std::string>& figures, size_t columns);

}  // namespace trainer
