// Turns one record into ids: a document's text, a prompt with its completion, or a conversation.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "trainer/chat/chat.h"

namespace trainer {

class DataRecord;
struct RecordShape;

struct RecordOptions {
  std::string text_key = "text";
  bool skip_bad = false;
  std::optional<ChatFormat> chat;
  std::string why_no_chat;  // If `chat` is not set, a conversation is refused with this error.
};

enum class RecordKind : uint8_t { kText, kSupervised };

// Appends to `out.ids`, and for a supervised record sets the same part of `out.scored`. A bad record appends
// nothing and is an InputError, which names no place.
RecordKind encode_record(DataRecord& record, const RecordShape& shape, const RecordOptions& options,
                         Encoder& encoder, ScoredIds& out);

}  // namespace trainer
