// Alpaca's instruction and output, which become a conversation as they do in LLaMA-Factory.
#include "trainer/data/records/conversation_builder.h"

namespace trainer {
namespace {

Example read_alpaca(DataRecord& record) {
  ConversationBuilder conversation(record);
  conversation.add_history("history");
  std::string request = record.text("instruction");
  const std::string_view input = record.optional_text("input");
  if (!request.empty() && !input.empty()) request += '\n';
  conversation.add_user(request.append(input));
  conversation.add_assistant(record.answer("output"));
  return conversation.finish();
}

}  // namespace

RecordShape alpaca_shape() {
  return {.name = "Alpaca",
          .required = {"instruction", "output"},
          .optional = {"input", "system", "history", "tools", "chat_template_kwargs"},
          .read = read_alpaca};
}

}  // namespace trainer
