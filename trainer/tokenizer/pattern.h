// A pre-tokenizer's regular expression, compiled to machine code by PCRE2.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <utility>

struct pcre2_real_code_8;
struct pcre2_real_match_data_8;

namespace trainer {

class Pattern {
 public:
  // What a search writes to; one for each thread.
  class Scratch {
   public:
    Scratch();

   private:
    friend class Pattern;
    std::unique_ptr<pcre2_real_match_data_8, void (*)(pcre2_real_match_data_8*)> data_;
  };

  // In the dialect of tokenizer.json, unless `literal`.
  explicit Pattern(std::string_view source, bool literal = false);

  // The start and end of the first match from `offset` on, in valid UTF-8.
  std::optional<std::pair<size_t, size_t>> find(std::string_view text, size_t offset, Scratch& scratch) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
  bool compiled_ = false;  // Some systems forbid making machine code.
};

}  // namespace trainer
