// Encodes text on one thread, with its own buffers and cache of words. Nothing is allocated per word.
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
  // These append the tokens that go before a text, and those that go after it.
  void begin_text(Ids& ids) const;
  void end_text(Ids& ids) const;
  // Does what `end_text` does, and then appends the end token unless that came last already.
  void end_document(Ids& ids) const;

  // Given the start of a long text, returns an offset near its end at which a cut changes no id, or 0 if
  // there is none.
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
  std::vector<std::string> rewritten_;  // Each pre-tokenizer has its own buffer.
  std::vector<int32_t> code_points_;
  size_t cut_context_ = 256;  // This many bytes on each side of a cut could have a bearing on it.
};

}  // namespace trainer
