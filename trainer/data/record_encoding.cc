#include "trainer/data/record_encoding.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "core/utf8.h"
#include "trainer/data/records/conversation_builder.h"
#include "trainer/tokenizer/encoder.h"

namespace trainer {
namespace {

// Returns whether the `count` ids that the tokenizer puts before a text are followed by the same ones again.
bool starts_twice(std::span<const int32_t> ids, size_t count) {
  return count > 0 && ids.size() >= 2 * count &&
         std::ranges::equal(ids.first(count), ids.subspan(count, count));
}

bool ends_in_end_token(std::span<const int32_t> ids, const Encoder& encoder) {
  return !ids.empty() && ids.back() == encoder.tokenizer().end_token();
}

// A document's ids are those of the tokenizers library, which adds its start token to any text.
Ids encode_document(const Document& document, DataRecord& record, Encoder& encoder) {
  Ids ids;
  encoder.begin_text(ids);
  const size_t start = ids.size();
  encoder.append(document.text, ids);
  if (starts_twice(ids, start))
    record.warnings.emplace_back(
        "the text spells out the start token, and so has it twice; take it out of the text");
  if (ends_in_end_token(std::span(ids).subspan(start), encoder))
    record.warnings.emplace_back(
        "the text spells out the end token, and so has it twice; take it out of the text");
  encoder.end_document(ids);
  return ids;
}

// The prompt is encoded on its own, as it will be when the model is asked to complete it. A start or an end
// token that the record spells out is not added again.
ScoredIds encode_completion(const Completion& pair, Encoder& encoder) {
  ScoredIds result;
  encoder.begin_text(result.ids);
  const size_t start = result.ids.size();
  encoder.append(pair.prompt, result.ids);
  if (starts_twice(result.ids, start))
    result.ids.erase(result.ids.begin(), result.ids.begin() + static_cast<int64_t>(start));
  result.scored.resize(result.ids.size(), 0);
  encoder.append(pair.completion, result.ids, /*continues=*/!pair.prompt.empty());
  if (!ends_in_end_token(std::span(result.ids).subspan(result.scored.size()), encoder))
    encoder.end_document(result.ids);
  result.scored.resize(result.ids.size(), 1);
  return result;
}

// Rewriting a call only helps if the template writes it. Otherwise the turn would teach an empty answer.
void check_call_is_written(const ScoredIds& encoded, const std::string& function, const Encoder& encoder) {
  Ids answers;
  for (size_t i = 0; i < encoded.ids.size(); ++i) {
    if (encoded.scored[i] != 0) answers.push_back(encoded.ids[i]);
  }
  if (encoder.tokenizer().decode(answers).find(function) != std::string::npos) return;
  throw SettingsError(
      fmt::format("the chat template does not write the function_call of {}; set data.chat_template to one "
                  "that writes tool_calls",
                  excerpt(function)));
}

ScoredIds encode_conversation(Conversation& conversation, const DataRecord& record,
                              const RecordOptions& options, Encoder& encoder) {
  if (!options.chat) throw SettingsError(options.why_no_chat);
  if (options.chat->source().find("developer") == std::string::npos) rename_developer_to_system(conversation);
  ScoredIds result = options.chat->encode(conversation, encoder);
  if (!record.function_called.empty()) check_call_is_written(result, record.function_called, encoder);
  return result;
}

}  // namespace

RecordKind encode_record(DataRecord& record, const RecordShape& shape, const RecordOptions& options,
                         Encoder& encoder, ScoredIds& out) {
  const Example example = shape.read(record);
  if (const auto* document = std::get_if<Document>(&example)) {
    const Ids ids = encode_document(*document, record, encoder);
    out.ids.insert(out.ids.end(), ids.begin(), ids.end());
    return RecordKind::kText;
  }
  const auto* pair = std::get_if<Completion>(&example);
  ScoredIds own = pair != nullptr ? encode_completion(*pair, encoder)
                                  : encode_conversation(*std::get<std::shared_ptr<Conversation>>(example),
                                                        record, options, encoder);
  // No token precedes the first, so it cannot be predicted.
  if (!own.scored.empty()) own.scored[0] = 0;
  out.scored.resize(out.ids.size());
  out.ids.insert(out.ids.end(), own.ids.begin(), own.ids.end());
  out.scored.insert(out.scored.end(), own.scored.begin(), own.scored.end());
  return RecordKind::kSupervised;
}

}  // namespace trainer
