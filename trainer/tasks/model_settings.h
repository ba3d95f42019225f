// Works out the model's shape from the `model` keys, their defaults, and an imported model.
#pragma once

#include "trainer/config/config.h"
#include "trainer/model/spec.h"
#include "trainer/tasks/task.h"

namespace trainer {

// Also writes the shape into `config`. A key that disagrees with `imported`, which may be null, is refused.
// `tokenizer_size` is the number of ids of the data's tokenizer, if it has one.
ModelSpec resolve_model(Config& config, const ModelSpec* imported, std::optional<int64_t> tokenizer_size);

// For the console.
std::string describe(const ModelSpec& spec, int64_t parameter_count);

}  // namespace trainer
