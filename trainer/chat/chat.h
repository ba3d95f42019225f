// Turns a conversation into ids as the model's chat template does, and marks the assistant's tokens.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "trainer/tokenizer/tokenizer.h"

namespace trainer {

class Encoder;
struct Conversation;

struct ScoredIds {
  Ids ids;
  // This loss mask says, for each id, whether predicting it enters the loss.
  std::vector<uint8_t> scored;
};

// These shape a format's errors and warnings.
struct ChatReporting {
  std::optional<std::string> template_path;  // This is the file that chat_template.jinja was read from.
  // This hears once of each kind of thing, such as tool calls, that the template leaves out of a
  // conversation.
  std::function<void(const std::string&)> warn;
};

// Threads may share a format, and copies of it are cheap.
class ChatFormat {
 public:
  // Follows the template among `files`. A `form` of "chatml" or "llama3" gives the plain template of that
  // form, unless the model's own has that form. Without one, a missing or unusable template is an InputError.
  ChatFormat(Tokenizer tokenizer, const Companions& files, const std::filesystem::path& folder,
             const std::optional<std::string>& form = {}, ChatReporting reporting = {});

  // Returns the Jinja template in use for conversations without tools.
  const std::string& source() const;
  // Returns whether that template is from the files, and not a plain one.
  bool is_own() const;
  // The digest differs between formats that may give different ids or masks.
  uint64_t digest() const;

  // Returns the id of the marker that ends an assistant's turn, if that is one token.
  std::optional<int32_t> end_of_turn() const;
  // Returns the text that follows an answer and ends its turn. It is empty if there is none.
  const std::string& end_of_turn_text() const;

  // Encodes the conversation, and then the start of the assistant's next turn.
  Ids prompt(const Conversation& conversation) const;
  // Encodes the conversation. The loss mask covers what the assistant says, and the token that ends each of
  // its turns.
  ScoredIds encode(const Conversation& conversation, Encoder& encoder) const;

 private:
  struct Templates;

  Tokenizer tokenizer_;
  std::shared_ptr<const Templates> templates_;
};

}  // namespace trainer
