// Gives a template what Python's json.loads would.
#pragma once

#include "core/json/json.h"
#include "trainer/chat/jinja/value.h"

namespace trainer::jinja {

// All text in the result has the origin `source`. The budget grows with the input, and then pays for it.
Value from_json(const Json& json, int32_t source, Budget& budget);

}  // namespace trainer::jinja
