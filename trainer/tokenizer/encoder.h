// One thread's means of encoding: its buffers and its cache of words. Nothing is allocated per word.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/tokenizer/bpe.h"
#include "trainer/tokenizer/pattern.h"
#include "trainer/tokenizer/tokenizer.h"

namespace trainer {

class Encoder {
 public:
  explicit Encoder(Tokenizer tokenizer);

  const Tokenizer& tokenizer() const { return tokenizer_; }

  // Appends the ids of `text`, with no tokens around them. With `continues`, it is what follows a cut.
  // Text that is not UTF-8 is an InputError.
  void append(std::string_view text, Ids& ids, bool continues = false);
  // The tokens that go before a text, and those after it.
  void begin_text(Ids& ids) const;
  void end_text(Ids& ids) const;
  // As `end_text`, but with the end token last, once.
  void end_document(Ids& ids) const;

  // A place near the end of the start of a long text, where cutting it changes no id; 0 if there is none.
  size_t find_cut(std::string_view text);

 private:
  enum class Place : uint8_t { kStart, kAfterCut, kLater };

  void normalize(std::string_view text, Place place, Ids& ids);
  void pre_tokenize(std::string_view piece, size_t step, Place place, Ids& ids);
  bool may_cut(std::string_view text, size_t at);

  Tokenizer tokenizer_;
  const Pipeline& pipeline_;
  WordEncoder words_;
  Pattern::Scratch matches_;
  std::array<std::string, 2> normalized_;
  std::vector<std::string> rewritten_;  // For each pre-tokenizer.
  std::vector<int32_t> code_points_;
  size_t cut_context_ = 256;  // Bytes on each side of a cut that could have a bearing on it.
};

}  // namespace trainer
