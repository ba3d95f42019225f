// Puts the blocks of a language model together.
#pragma once

#include "trainer/model/block.h"
#include "trainer/model/spec.h"

namespace trainer {

// It allocates nothing, and the names, shapes and places of its parameters do not depend on `options`.
Model build_language_model(const ModelSpec& spec, const ModelOptions& options = {});

}  // namespace trainer
