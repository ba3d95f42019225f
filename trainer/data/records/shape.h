// A shape is a set of fields that make a record, and the example to train on that they stand for.
#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "trainer/data/records/record.h"

namespace trainer {

struct Conversation;

struct Document {
  std::string_view text;
};

struct Completion {
  std::string_view prompt;
  std::string_view completion;
};

// An example may point into its record. An objective that takes another kind, such as a pair of answers, adds
// it here, and encodes it in record_encoding.cc.
using Example = std::variant<Document, Completion, std::shared_ptr<Conversation>>;

struct RecordShape {
  std::string_view name;
  std::vector<std::string_view> required;  // The field that holds the answer comes last.
  std::vector<std::string_view> optional;
  // A bad record is an InputError that names no place.
  Example (*read)(DataRecord& record) = nullptr;
};

// Each of these is defined in the file of its name, and listed in `shapes`.
RecordShape conversation_shape();
RecordShape completion_shape();
RecordShape text_shape();
RecordShape sharegpt_shape();
RecordShape alpaca_shape();
RecordShape question_shape();
RecordShape preference_shape();
RecordShape multiple_choice_shape();

std::span<const RecordShape> shapes();

}  // namespace trainer
