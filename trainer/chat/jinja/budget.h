// Limits what one rendering may spend, so that no template can hang a run or exhaust its memory.
// docs/chat-templates.md states the limits.
#pragma once

#include <cstddef>
#include <string>

#include "core/error.h"

namespace trainer::jinja {

// Tells a template that passed a limit from one that rejects its input, and might take another.
class LimitError : public InputError {
 public:
  using InputError::InputError;
};

class Budget {
 public:
  // The limits grow with the input, whose size has a limit of its own.
  void allow_for(size_t input_bytes) {
    max_steps_ += kPerInputByte * input_bytes;
    max_bytes_ += kPerInputByte * input_bytes;
  }

  // A step takes about as long as evaluating one operator.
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
  // Some published templates loop over the characters of a message.
  static constexpr size_t kPerInputByte = 256;

  [[noreturn]] void refuse_steps() const;
  [[noreturn]] void refuse_bytes() const;

  size_t max_steps_ = 20'000'000;
  size_t max_bytes_ = size_t{128} << 20;
  size_t steps_ = 0;
  size_t bytes_ = 0;
};

}  // namespace trainer::jinja
