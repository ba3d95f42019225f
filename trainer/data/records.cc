#include "trainer/data/records.h"

#include <fmt/format.h>

#include "core/json/json.h"
#include "core/utf8.h"
#include "trainer/tokenizer/encoder.h"

namespace trainer {
namespace {

// Tools are refused, since ignoring them would give other ids than the chat template does.
void refuse_tools(const UnorderedJson& object, const char* name) {
  const UnorderedJson& value = json_field(object, name);
  if (!value.empty())
    throw InputError(fmt::format("\"{}\" is not supported; write it into the messages' content", name));
}

Message read_message(const UnorderedJson& entry) {
  refuse_tools(entry, "tool_calls");
  Message message{string_field(entry, "role"), string_field(entry, "content")};
  if (message.role != "system" && message.role != "user" && message.role != "assistant" &&
      message.role != "tool") {
    throw InputError(
        fmt::format("\"role\" must be system, user, assistant or tool, not {}", excerpt(message.role)));
  }
  if (!json_field(entry, "reasoning_content").is_null())
    message.reasoning = string_field(entry, "reasoning_content");
  return message;
}

ScoredIds encode_conversation(const UnorderedJson& record, const RecordOptions& options, Encoder& encoder) {
  if (!options.chat) throw SettingsError(options.why_no_chat);
  refuse_tools(record, "tools");
  const UnorderedJson::array_t& entries = list_field(record, "messages");
  if (entries.empty()) throw InputError("\"messages\" is empty");
  std::vector<Message> messages;
  messages.reserve(entries.size());
  for (const UnorderedJson& entry : entries) {
    try {
      messages.push_back(read_message(entry));
    } catch (const InputError& error) {
      throw InputError(fmt::format("in message {}, {}", messages.size() + 1, error.what()));
    }
  }
  return options.chat->encode(messages, encoder);
}

// The prompt is encoded on its own, as it will be when the model is asked to complete it.
ScoredIds encode_completion(const UnorderedJson& record, Encoder& encoder) {
  const std::string& prompt = string_field(record, "prompt");
  ScoredIds result;
  encoder.begin_text(result.ids);
  encoder.append(prompt, result.ids);
  result.scored.resize(result.ids.size(), 0);
  encoder.append(string_field(record, "completion"), result.ids, /*continues=*/!prompt.empty());
  encoder.end_document(result.ids);
  result.scored.resize(result.ids.size(), 1);
  return result;
}

}  // namespace

RecordKind encode_record(std::string_view line, const RecordOptions& options, Encoder& encoder,
                         ScoredIds& out) {
  const UnorderedJson record = parse_json(line);
  if (!record.is_object())
    throw InputError(fmt::format("each line must be one JSON object, not of type {}", record.type_name()));
  const auto has = [&](const char* name) {
    return options.text_key != name && !json_field(record, name).is_null();
  };
  if (has("messages") || (has("prompt") && has("completion"))) {
    ScoredIds own =
        has("messages") ? encode_conversation(record, options, encoder) : encode_completion(record, encoder);
    // No token precedes the first, so it cannot be predicted.
    if (!own.scored.empty()) own.scored[0] = 0;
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
  const std::string& text = string_field(record, options.text_key.c_str());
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
