// Ties the adapters of a LoRA run to the model that they adapt, which its checkpoints leave out.
#pragma once

#include <optional>
#include <string>

#include "trainer/checkpoint/stored_model.h"

namespace trainer {

class Job;

// With a `job`, every rank calls these functions, and they share the work of reading the base for its digest.

// Describes `base`, which the user called `name`, for a checkpoint.
BaseReference refer_to_base(const StoredModel& base, const std::string& name, Job* job);

// Returns a checkpoint's model with the weights of its base too. The base is looked for at `hint`, and then
// where the checkpoint says. One that is missing or changed is an InputError. A model without adapters is
// returned as it is.
StoredModel with_base(StoredModel model, const std::optional<std::string>& hint, Job* job);

// Returns the weights of `base` under the names of a model whose head is no longer tied.
TensorSource with_untied_head(const StoredModel& base);

// Returns the model without adapters, and with their effect added to its weights. Those are the weights that
// it was trained on, so a quantized base stays rounded.
StoredModel merged(StoredModel model);

}  // namespace trainer
