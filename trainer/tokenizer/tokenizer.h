// Turns text into ids and back: the BPE of a tokenizer.json, or plain bytes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/companions.h"

namespace trainer {

struct Pipeline;

using Ids = std::vector<int32_t>;

// A tokenizer is immutable and cheap to copy, so threads share one.
class Tokenizer {
 public:
  // Returns the tokenizer that has one id for each byte, and no special tokens.
  static Tokenizer bytes();
  // `name` is as in StoredModel: "bytes", or "tokenizer.json" for the one among `files`. Errors name
  // `folder`.
  static Tokenizer open(const std::string& name, const Companions& files,
                        const std::filesystem::path& folder);

  bool is_bytes() const;
  // Returns one more than the largest id.
  int64_t size() const;
  // The digest differs between tokenizers that may give different ids.
  uint64_t digest() const;

  // Returns the id of an added token, such as "<|im_end|>".
  std::optional<int32_t> added_token(std::string_view text) const;
  bool is_special(int32_t id) const;
  // Returns the token that ends a document.
  std::optional<int32_t> end_token() const;
  // Returns the tokens that end generation: the end token, and those that the generation config names.
  const Ids& stop_tokens() const;

  // With `framed`, the result includes the tokens that the tokenizer puts around a text, such as Llama's
  // start token, which is not added to a text that spells it out.
  // Text that is not UTF-8 is an InputError. For many texts, an Encoder is faster.
  Ids encode(std::string_view text, bool framed = true) const;
  // The result is always UTF-8, since invalid bytes become U+FFFD.
  std::string decode(std::span<const int32_t> ids, bool with_special = true) const;

  const Pipeline& pipeline() const { return *pipeline_; }

 private:
  explicit Tokenizer(std::shared_ptr<const Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}

  std::shared_ptr<const Pipeline> pipeline_;
};

// Decodes token by token, and holds back a character until its last byte has come.
class StreamDecoder {
 public:
  // With `continues`, the tokens follow earlier text, so a leading space is part of them.
  explicit StreamDecoder(Tokenizer tokenizer, bool with_special = true, bool continues = false)
      : tokenizer_(std::move(tokenizer)), with_special_(with_special), started_(continues) {}

  // Returns the text that this token completes. An id that the tokenizer lacks gives none.
  std::string push(int32_t id);
  // Returns the text that is still held back.
  std::string finish();

 private:
  Tokenizer tokenizer_;
  bool with_special_;
  bool started_;
  std::string pending_;
};

// Reads a tokenizer.json, or a folder that holds one, with the companions that lie beside it.
Companions read_tokenizer_files(const std::filesystem::path& path);

}  // namespace trainer
