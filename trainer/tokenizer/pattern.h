// Matches a pre-tokenizer's regular expression, which PCRE2 compiles to machine code.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

struct pcre2_real_code_8;
struct pcre2_real_match_data_8;

namespace trainer {

class Pattern {
 public:
  // A search writes to its scratch, so each thread needs its own.
  class Scratch {
   public:
    Scratch();

   private:
    friend class Pattern;
    std::unique_ptr<pcre2_real_match_data_8, void (*)(pcre2_real_match_data_8*)> data_;
  };

  // The source is in the regex dialect of tokenizer.json, unless it is `literal`.
  explicit Pattern(std::string_view source, bool literal = false);

  const std::string& source() const { return source_; }

  // Returns the start and end of the first match from `offset` on. The text must be valid UTF-8.
  std::optional<std::pair<size_t, size_t>> find(std::string_view text, size_t offset, Scratch& scratch) const;

 private:
  std::string source_;
  std::shared_ptr<pcre2_real_code_8> code_;
  bool compiled_ = false;  // Some systems forbid making machine code.
};

}  // namespace trainer
