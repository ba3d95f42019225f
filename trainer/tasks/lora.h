// Works out a model's adapters from the `lora` keys, and the values that they start from.
#pragma once

#include <optional>
#include <string>

#include "trainer/tasks/task.h"

namespace trainer {

// Sets `task.model.lora`, and what the task keeps of lora.from. `origin` is the model of model.from, or the
// run's own checkpoint.
void resolve_lora(const Config& config, const StoredModel& origin, Task& task);

// Returns all of the weights of the task's model as a run starts: those of `origin`, with any rows for added
// tokens and any new adapters.
TensorSource starting_weights(const Config& config, const Task& task, const StoredModel& origin);

// Returns the console's line on the adapters.
std::string describe_lora(const ParameterTable& table);

}  // namespace trainer
