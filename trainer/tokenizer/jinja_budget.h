// What one rendering of a chat template may spend, so that no template can hang a run or exhaust its memory.
#pragma once

#include <cstddef>

namespace trainer::jinja {

// The limits grow with the conversation, whose size has a limit of its own. docs/data.md states them.
class Budget {
 public:
  explicit Budget(size_t conversation_bytes);

  // Both throw an InputError once past the limit. A step takes about as long as evaluating one operator.
  void spend_steps(size_t count) {
    steps_ += count;
    if (steps_ > max_steps_) refuse_steps();
  }
  // Bytes count each time that they are made, copied or searched, and freeing them gives nothing back.
  void spend_bytes(size_t count) {
    bytes_ += count;
    if (bytes_ > max_bytes_) refuse_bytes();
  }

 private:
  [[noreturn]] void refuse_steps() const;
  [[noreturn]] void refuse_bytes() const;

  size_t max_steps_;
  size_t max_bytes_;
  size_t steps_ = 0;
  size_t bytes_ = 0;
};

}  // namespace trainer::jinja
