#include "trainer/data/records/conversation_builder.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/utf8.h"
#include "trainer/chat/conversation.h"
#include "trainer/data/records/messages.h"

namespace trainer {
namespace {

Json plain_message(const char* role, std::string_view content) {
  return {{"role", role}, {"content", content}};
}

}  // namespace

ConversationBuilder::ConversationBuilder(DataRecord& record)
    : record_(record), conversation_(std::make_shared<Conversation>()) {}

void ConversationBuilder::add_user(const std::string& content) {
  conversation_->messages.push_back(plain_message("user", content));
  conversation_->in_loss.push_back(false);
}

void ConversationBuilder::add_assistant(const std::string& content) {
  conversation_->messages.push_back(plain_message("assistant", content));
  conversation_->in_loss.push_back(true);
}

void ConversationBuilder::add_messages(std::string_view field, Loss loss) {
  const std::string name = record_.spelling(field);
  Json::array_t entries = list_in(record_.value(field), name);
  if (entries.empty()) throw InputError(fmt::format("{} is empty", excerpt(name)));
  for (size_t i = 0; i < entries.size(); ++i) {
    try {
      Json& message = conversation_->messages.emplace_back();
      const MessageFacts facts = read_message(std::move(entries[i]), message);
      conversation_->in_loss.push_back(facts.is_in_loss && loss == Loss::kAssistant);
      if (conversation_->in_loss.back() && facts.had_function_call && message.contains("tool_calls"))
        record_.function_called = message["tool_calls"].back()["function"]["name"];
    } catch (const InputError& error) {
      const bool is_only_list = field == "messages" || field == "conversations";
      throw InputError(fmt::format("in message {}{}, {}", i + 1, is_only_list ? "" : " of " + excerpt(name),
                                   error.what()));
    }
  }
}

void ConversationBuilder::add_history(std::string_view field) {
  const std::string name = record_.spelling(field);
  for (const Json& pair : list_in(record_.value(field), name)) {
    if (!pair.is_array() || pair.size() != 2 || !pair[0].is_string() || !pair[1].is_string())
      throw InputError(
          fmt::format("each item of {} must be two strings: a request and its answer", excerpt(name)));
    add_user(pair[0].get_ref<const std::string&>());
    add_assistant(pair[1].get_ref<const std::string&>());
  }
}

bool ConversationBuilder::user_says(const std::string& content) const {
  return std::ranges::any_of(conversation_->messages, [&](const Json& message) {
    return message.at("role") == "user" && message.at("content") == content;
  });
}

void ConversationBuilder::add_system_prompt() {
  const std::string_view prompt = record_.optional_text("system");
  if (prompt.empty()) return;
  Json& messages = conversation_->messages;
  if (const Json& first = messages.front(); first.at("role") == "system" || first.at("role") == "developer") {
    if (first.at("content").get_ref<const std::string&>() == prompt) return;
    throw InputError(fmt::format("{} and the first message give different system prompts; keep one",
                                 excerpt(record_.spelling("system"))));
  }
  messages.insert(messages.begin(), plain_message("system", prompt));
  conversation_->in_loss.insert(conversation_->in_loss.begin(), false);
}

std::shared_ptr<Conversation> ConversationBuilder::finish() {
  add_system_prompt();
  conversation_->tools = read_tools(record_);
  conversation_->variables = read_template_variables(record_);
  return conversation_;
}

void rename_developer_to_system(Conversation& conversation) {
  for (Json& message : conversation.messages) {
    if (Json& role = message.at("role"); role.get_ref<const std::string&>() == "developer") role = "system";
  }
}

}  // namespace trainer
