// A branch is the part of a layer between a norm and the residual sum, such as attention or a feed-forward
// network. It owns its parameters and lays out its own activations; the layer owns the norm, the dropout and
// the sum.
#pragma once

#include <cstdint>
#include <string>

#include "trainer/nn/block.h"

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
  int64_t gradient_bytes = 0;
  int64_t cache_bytes = 0;
  int64_t linear_bytes = 0;
  int64_t max_width = 0;
  AttentionShape attention;
};

// Bytes of the sizes that `BranchNeeds` names.
struct BranchMemory {
  Tensor costly;
  Tensor cheap;
  Tensor gradients;
  Tensor cache;
};

class Branch : public Immovable {
 public:
  virtual BranchNeeds needs(const BatchShape& shape) const = 0;

  // Runs the forward pass as far as the backward pass needs it, which is up to the last projection.
  virtual void forward_saved(const BlockCall& call, const BranchMemory& memory,
                             const Tensor& input) const = 0;
  // Finishes the forward pass: output = the branch's result + the optional residual.
  virtual void project(const BlockCall& call, const BranchMemory& memory, const Tensor& output,
                       const Tensor& residual) const = 0;
  // Works the cheap activations out again from the costly ones.
  virtual void recompute_cheap(const BlockCall& /*call*/, const BranchMemory& /*memory*/) const {}
  // Returns the gradient of `input`, which lies in `memory.gradients`.
  virtual Tensor backward(const BlockCall& call, const BranchMemory& memory, const Tensor& input,
                          const Tensor& output_grad) const = 0;
};

}  // namespace trainer
