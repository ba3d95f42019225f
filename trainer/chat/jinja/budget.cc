#include "trainer/chat/jinja/budget.h"

#include <cstdint>

#include "core/text.h"

namespace trainer::jinja {

void Budget::refuse_steps() const {
  throw LimitError("it takes over " + with_commas(static_cast<int64_t>(max_steps_)) +
                   " steps, which is the limit");
}

void Budget::refuse_bytes() const {
  throw LimitError("it handles over " + byte_size(static_cast<int64_t>(max_bytes_)) +
                   " of text and lists, which is the limit");
}

}  // namespace trainer::jinja
