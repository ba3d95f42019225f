// A conversation as transformers hands it to a chat template.
#pragma once

#include <vector>

#include "core/json/json.h"

namespace trainer {

struct Conversation {
  // Each message is an object with a "role" and a "content" that is a string, null or missing. Its other
  // fields, such as "tool_calls", "reasoning_content", "name" and "tool_call_id", reach the template in the
  // record's order.
  Json messages = Json::array();
  Json tools;                       // A list of the tools' schemas, or null.
  Json variables = Json::object();  // The template gets these too, such as "enable_thinking".
  // For each message, whether its tokens are in the loss. Only an assistant's may be.
  std::vector<bool> in_loss;
};

}  // namespace trainer
