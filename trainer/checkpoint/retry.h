// Outlasts a brief fault of the storage.
#pragma once

#include <functional>

namespace trainer {

// Runs `action` up to four times, with a warning and a growing pause after each failure but the last, which
// is thrown. It must start from the beginning each time: after a failed sync, what was written may be gone.
void with_retries(const std::function<void()>& action);

}  // namespace trainer
