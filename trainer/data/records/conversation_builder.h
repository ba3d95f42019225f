// Gathers the turns of a record, however its shape writes them, into what a chat template takes.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "trainer/data/records/shape.h"

namespace trainer {

// Its errors are InputErrors that name no place.
class ConversationBuilder {
 public:
  enum class Loss : uint8_t { kAssistant, kNone };

  explicit ConversationBuilder(DataRecord& record);

  void add_user(const std::string& content);
  void add_assistant(const std::string& content);
  // These two read a field that is a list, or a list as JSON text, which is how a table's cell holds one. A
  // history is pairs of a request and an answer, and may be missing.
  void add_messages(std::string_view field, Loss loss = Loss::kAssistant);
  void add_history(std::string_view field);

  bool user_says(const std::string& content) const;

  // Adds the record's system prompt, its tools and its variables for the template.
  std::shared_ptr<Conversation> finish();

 private:
  void add_system_prompt();

  DataRecord& record_;
  std::shared_ptr<Conversation> conversation_;
};

// OpenAI's "developer" is the system by another name, and a template that does not know it may drop the turn.
void rename_developer_to_system(Conversation& conversation);

}  // namespace trainer
