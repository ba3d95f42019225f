// A prompt and its completion, as in TRL: two strings, or lists of messages.
#include <fmt/format.h>

#include "core/utf8.h"
#include "trainer/data/records/conversation_builder.h"

namespace trainer {
namespace {

Example read_messages(DataRecord& record) {
  ConversationBuilder conversation(record);
  if (record.is_list_of_objects("prompt")) {
    conversation.add_messages("prompt", ConversationBuilder::Loss::kNone);
  } else {
    // Preference data often repeats a prompt that is a string as the first turn of each answer.
    ConversationBuilder whole(record);
    whole.add_messages("completion");
    if (whole.user_says(record.text("prompt"))) return whole.finish();
    conversation.add_user(record.text("prompt"));
  }
  if (record.is_list_of_objects("completion")) {
    conversation.add_messages("completion");
  } else {
    conversation.add_assistant(record.answer("completion"));
  }
  return conversation.finish();
}

Example read_completion(DataRecord& record) {
  if (record.is_list_of_objects("prompt") || record.is_list_of_objects("completion"))
    return read_messages(record);
  for (const std::string_view name : {"system", "tools"}) {
    if (!record.is_filled(name)) continue;
    record.warnings.push_back(fmt::format(
        "{} is left out, since two strings are not a conversation; to make them one, give the source fields: "
        "{{question: {}, answer: {}}}",
        excerpt(record.spelling(name)), record.spelling("prompt"), record.spelling("completion")));
  }
  return Completion{record.text("prompt"), record.answer("completion")};
}

}  // namespace

RecordShape completion_shape() {
  return {.name = "completion",
          .required = {"prompt", "completion"},
          .optional = {"system", "tools", "chat_template_kwargs"},
          .read = read_completion};
}

}  // namespace trainer
