// A branch is the part of a layer between a norm and the residual sum, such as attention or a feed-forward
// network. It owns its parameters and lays out its own activations; the layer owns the norm, the dropout and
// the sum.
#pragma once

#include <cstdint>
#include <string>

#include "core/arena.h"
#include "trainer/nn/block.h"
#include "trainer/nn/operand.h"

namespace trainer {

// Where a branch stands in its model.
struct BranchSite {
  size_t segment = 0;
  std::string prefix;  // It goes before each tensor's name, as in "layers.3.".
  uint16_t layer = 0;
  int64_t width = 0;           // The width of the residual stream.
  float output_deviation = 0;  // The initial deviation of the projection into the residual stream.
};

struct BranchNeeds {
  // Activations that take a matmul to work out. Only full recomputation drops them.
  int64_t costly_bytes = 0;
  // The other activations, which selective recomputation drops too.
  int64_t cheap_bytes = 0;
  // Memory that lasts for one pass. It holds gradients, and whatever else a kernel needs on the way.
  int64_t scratch_bytes = 0;
  int64_t cache_bytes = 0;
  KernelNeeds kernels;
};

// Bytes of the sizes that `BranchNeeds` names.
struct BranchMemory {
  Tensor costly;
  Tensor cheap;
  Tensor scratch;
  Tensor cache;
};

// The constructor of a branch's `Activations` takes an arena for the costly ones and one for the cheap ones.
template <typename Activations, typename... Args>
Activations lay_out_activations(const BranchMemory& memory, const Args&... args) {
  Arena costly(memory.costly);
  Arena cheap(memory.cheap);
  return Activations(costly, cheap, args...);
}

template <typename Activations, typename Scratch, typename... Args>
BranchNeeds count_branch_memory(const Args&... args) {
  Arena costly;
  Arena cheap;
  [[maybe_unused]] const Activations counted(costly, cheap, args...);
  return {.costly_bytes = costly.used(),
          .cheap_bytes = cheap.used(),
          .scratch_bytes = layout_bytes<Scratch>(args...)};
}

class Branch : public Immovable {
 public:
  virtual BranchNeeds needs(const BatchShape& shape) const = 0;
  virtual OperandForms input_forms() const { return {}; }

  // Runs the forward pass as far as the backward pass needs it, which is up to the last projection.
  virtual void forward_saved(const BlockCall& call, const BranchMemory& memory,
                             const Operand& input) const = 0;
  // Finishes the forward pass: output = the branch's result + the optional residual.
  virtual void project(const BlockCall& call, const BranchMemory& memory, const Tensor& output,
                       const Tensor& residual) const = 0;
  // Works the cheap activations out again from the costly ones.
  virtual void recompute_cheap(const BlockCall& /*call*/, const BranchMemory& /*memory*/) const {}
  // Returns the gradient of `input`, which lies in `memory.scratch`.
  virtual Tensor backward(const BlockCall& call, const BranchMemory& memory, const Operand& input,
                          const Tensor& output_grad) const = 0;
};

}  // namespace trainer
