// How a manifest stores a ModelSpec. A field added later takes its default from older files.
#pragma once

#include "core/json/json.h"
#include "trainer/model/spec.h"

namespace trainer {

void to_json(Json& json, const ModelSpec& spec);
void from_json(const Json& json, ModelSpec& spec);

}  // namespace trainer
