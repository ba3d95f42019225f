// Works out the model's shape from the `model` keys, their defaults, and an imported model.
#pragma once

#include "trainer/config/config.h"
#include "trainer/model/spec.h"

namespace trainer {

// Also writes the shape into `config`. A key that disagrees with `imported`, which may be null, is refused.
ModelSpec resolve_model(Config& config, const ModelSpec* imported);

}  // namespace trainer
