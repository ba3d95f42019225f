// The optimizers. A new one is a rule in core/update/ and an entry in registry.cc.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/update/rules.h"
#include "optim/arguments.h"

namespace trainer {

struct NewtonSchulz {
  std::array<float, 3> coefficients{};
  int steps = 0;
};

// Tensors of one kind share a rule and its state.
enum class TensorKind : uint8_t { kVector, kMatrix, kHiddenMatrix };

// How an optimizer updates one kind of tensor at one step. Only the rules' settings depend on the step.
struct Method {
  UpdateRule rule;
  // The slots' names in a checkpoint, with "" for a slot that is not kept.
  std::array<std::string, kStateSlots> slots;
  // The checkpoint names of the state that is one number for each tensor.
  std::vector<std::string> scalars;
  double rate_multiplier = 1;
  // If this is set, the rule leaves a direction in place of the gradient, which is orthogonalised for a
  // second rule.
  std::optional<NewtonSchulz> orthogonalization;
  UpdateRule second_rule;
};

struct MethodRequest {
  const OptimizerArguments& arguments;
  TensorKind kind = TensorKind::kVector;
  double step = 1;  // Counts updates from 1.
};

struct OptimizerEntry {
  std::string name;
  std::vector<std::string> classes;  // Other spellings of the last part of its class path, in lower case.
  std::vector<Argument> arguments;
  Method (*method)(const MethodRequest& request);
  // What is wrong with the arguments together, or "".
  std::string (*objection)(const OptimizerArguments& arguments) = nullptr;
  bool clips_with_eps = false;  // Whether `eps` is added to the norm that `max_grad_norm` clips.
};

const std::vector<OptimizerEntry>& optimizer_entries();
const OptimizerEntry& optimizer_entry(const std::string& name);

// The rate of an optimizer that chooses its own.
std::optional<double> own_rate(const OptimizerArguments& arguments, double step);

}  // namespace trainer
