// ShareGPT's list of turns, each with "from" and "value".
#include "trainer/data/records/conversation_builder.h"

namespace trainer {
namespace {

Example read_sharegpt(DataRecord& record) {
  ConversationBuilder conversation(record);
  conversation.add_messages("conversations");
  return conversation.finish();
}

}  // namespace

RecordShape sharegpt_shape() {
  return {.name = "ShareGPT",
          .required = {"conversations"},
          .optional = {"system", "tools", "chat_template_kwargs"},
          .read = read_sharegpt};
}

}  // namespace trainer
