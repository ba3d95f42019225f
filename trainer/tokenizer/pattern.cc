#include "trainer/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/format.h>
#include <pcre2.h>

#include <array>
#include <new>
#include <string>

#include "core/error.h"
#include "core/utf8.h"

namespace trainer {
namespace {

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  if (pcre2_get_error_message(code, text.data(), text.size()) < 0) return fmt::format("PCRE2 error {}", code);
  return reinterpret_cast<const char*>(text.data());
}

// PCRE2 counts U+180E as \s, which Unicode and the tokenizers library do not.
std::string translate(std::string_view source) {
  std::string result;
  for (size_t i = 0; i < source.size(); ++i) {
    result += source[i];
    if (source[i] != '\\' || i + 1 == source.size()) continue;
    ++i;
    if (source[i] == 's' || source[i] == 'S') {
      result += source[i] == 's' ? "p{White_Space}" : "P{White_Space}";
    } else {
      result += source[i];
    }
  }
  return result;
}

}  // namespace

Pattern::Scratch::Scratch() : data_(pcre2_match_data_create(1, nullptr), pcre2_match_data_free) {
  if (!data_) throw std::bad_alloc();
}

Pattern::Pattern(std::string_view source, bool literal) : source_(source) {
  const std::string text = literal ? std::string(source) : translate(source);
  const uint32_t options =
      PCRE2_UTF | (literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C);
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), options, &error, &offset,
                            nullptr),
              pcre2_code_free);
  if (!code_)
    throw InputError(fmt::format("the pattern {} is invalid: {}", excerpt(source), error_text(error)));
  compiled_ = pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE) == 0;
}

std::optional<std::pair<size_t, size_t>> Pattern::find(std::string_view text, size_t offset,
                                                       Scratch& scratch) const {
  const auto* subject = reinterpret_cast<PCRE2_SPTR>(text.data());
  pcre2_match_data* data = scratch.data_.get();
  int result = PCRE2_ERROR_JIT_STACKLIMIT;
  if (compiled_) result = pcre2_jit_match(code_.get(), subject, text.size(), offset, 0, data, nullptr);
  if (result == PCRE2_ERROR_JIT_STACKLIMIT) {
    result = pcre2_match(code_.get(), subject, text.size(), offset, PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT, data,
                         nullptr);
  }
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) {
    throw InputError(fmt::format("the tokenizer's pattern fails on {}: {}", excerpt(text.substr(offset)),
                                 error_text(result)));
  }
  const PCRE2_SIZE* range = pcre2_get_ovector_pointer(data);
  return std::pair(range[0], range[1]);
}

}  // namespace trainer
