// A list of messages, as OpenAI and transformers write it.
#include "trainer/data/records/conversation_builder.h"

namespace trainer {
namespace {

Example read_conversation(DataRecord& record) {
  ConversationBuilder conversation(record);
  conversation.add_messages("messages");
  return conversation.finish();
}

}  // namespace

RecordShape conversation_shape() {
  return {.name = "conversation",
          .required = {"messages"},
          .optional = {"system", "tools", "functions", "chat_template_kwargs"},
          .read = read_conversation};
}

}  // namespace trainer
