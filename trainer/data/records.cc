#include "trainer/data/records.h"

#include <fmt/format.h>

#include "core/utf8.h"
#include "trainer/tokenizer/encoder.h"
#include "trainer/tokenizer/json.h"

namespace trainer {
namespace {

using namespace user_json;  // NOLINT(google-build-using-namespace): every line here reads JSON.

// Leaving these out would give other ids than the template does.
void refuse_tools(const Json& object, const char* name) {
  const Json& value = field(object, name);
  if (!value.empty())
    throw InputError(fmt::format("\"{}\" is not supported; write it into the messages' content", name));
}

Message read_message(const Json& entry) {
  refuse_tools(entry, "tool_calls");
  Message message{text_field(entry, "role"), text_field(entry, "content")};
  if (message.role != "system" && message.role != "user" && message.role != "assistant" &&
      message.role != "tool") {
    throw InputError(
        fmt::format("\"role\" must be system, user, assistant or tool, not {}", excerpt(message.role)));
  }
  if (!field(entry, "reasoning_content").is_null())
    message.reasoning = text_field(entry, "reasoning_content");
  return message;
}

ScoredIds encode_conversation(const Json& record, const RecordOptions& options, Encoder& encoder) {
  if (!options.chat) throw SettingsError(options.why_no_chat);
  refuse_tools(record, "tools");
  const Json::array_t& entries = list_field(record, "messages");
  if (entries.empty()) throw InputError("\"messages\" is empty");
  std::vector<Message> messages;
  messages.reserve(entries.size());
  for (const Json& entry : entries) {
    try {
      messages.push_back(read_message(entry));
    } catch (const InputError& error) {
      throw InputError(fmt::format("in message {}, {}", messages.size() + 1, error.what()));
    }
  }
  return options.chat->encode(messages, encoder);
}

// The prompt is encoded on its own, as it will be when the model is asked to complete it.
ScoredIds encode_completion(const Json& record, Encoder& encoder) {
  const std::string& prompt = text_field(record, "prompt");
  ScoredIds result;
  encoder.begin_text(result.ids);
  encoder.append(prompt, result.ids);
  result.scored.resize(result.ids.size(), 0);
  encoder.append(text_field(record, "completion"), result.ids, /*continues=*/!prompt.empty());
  encoder.end_document(result.ids);
  result.scored.resize(result.ids.size(), 1);
  return result;
}

}  // namespace

RecordKind encode_record(std::string_view line, const RecordOptions& options, Encoder& encoder,
                         ScoredIds& out) {
  const Json record = parse(line);
  if (!record.is_object())
    throw InputError(fmt::format("each line must be one JSON object, not of type {}", record.type_name()));
  const auto has = [&](const char* name) {
    return options.text_key != name && !field(record, name).is_null();
  };
  if (has("messages") || (has("prompt") && has("completion"))) {
    ScoredIds own =
        has("messages") ? encode_conversation(record, options, encoder) : encode_completion(record, encoder);
    if (!own.scored.empty()) own.scored[0] = 0;  // Nothing of its own record could predict it.
    out.scored.resize(out.ids.size());
    out.ids.insert(out.ids.end(), own.ids.begin(), own.ids.end());
    out.scored.insert(out.scored.end(), own.scored.begin(), own.scored.end());
    return RecordKind::kSupervised;
  }
  if (!record.contains(options.text_key)) {
    throw InputError(fmt::format(
        R"(a record needs "{}", or "prompt" and "completion", or "messages"; this has {})", options.text_key,
        record.empty() ? "no field"
                       : excerpt(record.begin().key()) + (record.size() > 1 ? " and others" : "")));
  }
  const std::string& text = text_field(record, options.text_key.c_str());
  const size_t size_before = out.ids.size();
  try {
    encoder.begin_text(out.ids);
    encoder.append(text, out.ids);
  } catch (const InputError&) {
    out.ids.resize(size_before);
    throw;
  }
  encoder.end_document(out.ids);
  return RecordKind::kText;
}

}  // namespace trainer
