#include "trainer/tokenizer/jinja_budget.h"

#include <fmt/format.h>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/text.h"

namespace trainer::jinja {
namespace {

constexpr size_t kBaseSteps = 20'000'000;
constexpr size_t kBaseBytes = 128 * kMebibyte;
// Both limits grow by this much for each byte of the conversation. Some published templates loop over the
// characters of a message.
constexpr size_t kPerByte = 256;

}  // namespace

Budget::Budget(size_t conversation_bytes)
    : max_steps_(kBaseSteps + kPerByte * conversation_bytes),
      max_bytes_(kBaseBytes + kPerByte * conversation_bytes) {}

void Budget::refuse_steps() const {
  throw InputError(fmt::format("it takes over {} steps, which is the limit for a conversation of this size",
                               with_commas(static_cast<int64_t>(max_steps_))));
}

void Budget::refuse_bytes() const {
  throw InputError(
      fmt::format("it handles over {} of text and lists, which is the limit for a conversation of this size",
                  byte_size(static_cast<int64_t>(max_bytes_))));
}

}  // namespace trainer::jinja
