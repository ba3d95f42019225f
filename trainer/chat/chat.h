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
struct Conversation;

struct Message {
  std::string role;  // The role is "system", "user", "assistant" or "tool".
  std::string content;
  std::optional<std::string> reasoning;  // Some templates show an assistant's "reasoning_content".
};

struct ScoredIds {
  Ids ids;
  // This loss mask says, for each id, whether predicting it enters the loss.
  std::vector<uint8_t> scored;
};

class ChatFormat {
 public:
  // Follows the template among `files`, which must write turns in ChatML or Llama 3 form. Failing that, a
  // `form` of "chatml" or "llama3" gives the plain template of that form; without one it is an InputError.
  ChatFormat(Tokenizer tokenizer, const Companions& files, const std::filesystem::path& folder,
             const std::optional<std::string>& form = {});

  // Returns "chatml" or "llama3".
  std::string form() const;
  // `source` returns the Jinja template in use, and `is_own` whether it is the model's own.
  const std::string& source() const;
  bool is_own() const;
  // The digest differs between formats that may give different text.
  uint64_t digest() const;
  // Returns the id of the marker that ends a turn, if that is one token.
  std::optional<int32_t> end_of_turn() const;

  // Encodes the conversation, and then the start of the assistant's next turn.
  Ids prompt(std::span<const Message> messages) const;
  // Encodes the conversation. The loss mask covers what the assistant says, and the token that ends each of
  // its turns.
  ScoredIds encode(std::span<const Message> messages, Encoder& encoder) const;
  ScoredIds encode(const Conversation& conversation, Encoder& encoder) const;

 private:
  struct Template;

  Tokenizer tokenizer_;
  std::shared_ptr<const Template> template_;
};

}  // namespace trainer
