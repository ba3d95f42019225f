// Turns a conversation into ids as the model's chat template does, and marks the assistant's tokens.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "trainer/tokenizer/tokenizer.h"

namespace trainer {

class Encoder;

struct Message {
  std::string role;  // "system", "user", "assistant" or "tool".
  std::string content;
  std::optional<std::string> reasoning;  // Some templates show an assistant's "reasoning_content".
};

struct ScoredIds {
  Ids ids;
  std::vector<uint8_t> scored;  // For each id, whether predicting it enters the loss.
};

class ChatFormat {
 public:
  // Follows the template among `files`, which must write turns in ChatML or Llama 3 form. Failing that, a
  // `form` of "chatml" or "llama3" gives the plain template of that form; without one it is an InputError.
  ChatFormat(Tokenizer tokenizer, const Companions& files, const std::filesystem::path& folder,
             const std::optional<std::string>& form = {});

  // "chatml" or "llama3".
  std::string form() const;
  // The Jinja template in use, and whether it is the model's own.
  const std::string& source() const;
  bool is_own() const;
  // Differs between formats that may give different text.
  uint64_t digest() const;
  // What ends a turn, if that is one token.
  std::optional<int32_t> end_of_turn() const;

  // The conversation, and then the start of the assistant's next turn.
  Ids prompt(std::span<const Message> messages) const;
  // Scores what the assistant says, with the token that ends each of its turns.
  ScoredIds encode(std::span<const Message> messages, Encoder& encoder) const;

 private:
  struct Template;

  Tokenizer tokenizer_;
  std::shared_ptr<const Template> template_;
};

}  // namespace trainer
