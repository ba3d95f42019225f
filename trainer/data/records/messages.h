// Reads messages, tool calls and tools, in the many ways in which datasets write them. Errors are InputErrors
// that name no place.
#pragma once

#include <string_view>
#include <vector>

#include "trainer/data/records/record.h"

namespace trainer {

// Returns the items of a list, or of a list as JSON text. Null and "" count as empty lists.
std::vector<Json> list_in(Json value, std::string_view name);

struct MessageFacts {
  bool is_in_loss = false;
  bool had_function_call = false;  // Its "tool_calls" were made from OpenAI's or ShareGPT's "function_call".
};

// Writes `message` as transformers takes it.
MessageFacts read_message(Json entry, Json& message);

// Returns null if the record has no tools.
Json read_tools(const DataRecord& record);

// Returns the object in the record's "chat_template_kwargs", or an empty one.
Json read_template_variables(const DataRecord& record);

}  // namespace trainer
