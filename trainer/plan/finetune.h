// Chooses the settings of a fine-tuning run from its model, its data and the memory at hand.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "trainer/config/config.h"
#include "trainer/config/node.h"

namespace trainer {

enum class FinetuneMethod : uint8_t { kByMemory, kFull, kLora };

struct FinetuneChoice {
  Node settings;  // These lack the user's overrides, which come on top.
  std::vector<std::string> reasons;
};

// `settings` names the model and the data, and `parse` lays the user's overrides over a tree of settings. A
// model that cannot fit is an InputError that says what would.
FinetuneChoice choose_finetune(Node settings, FinetuneMethod method,
                               const std::function<Config(const Node&)>& parse);

}  // namespace trainer
