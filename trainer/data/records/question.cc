// A question and its answer, which become a conversation.
#include "trainer/data/records/conversation_builder.h"

namespace trainer {
namespace {

Example read_question(DataRecord& record) {
  ConversationBuilder conversation(record);
  conversation.add_user(record.text("question"));
  conversation.add_assistant(record.answer("answer"));
  return conversation.finish();
}

}  // namespace

RecordShape question_shape() {
  return {.name = "question",
          .required = {"question", "answer"},
          .optional = {"system", "tools", "chat_template_kwargs"},
          .read = read_question};
}

}  // namespace trainer
