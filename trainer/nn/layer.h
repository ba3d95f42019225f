// The transformer layer: two residual branches, of which the first mixes tokens and the second transforms
// each token by itself. A norm may come before each branch, after it, or both.
#pragma once

#include <memory>
#include <optional>

#include "trainer/nn/branch.h"
#include "trainer/nn/layer_spec.h"
#include "trainer/nn/norm.h"

namespace trainer {

class Layer final : public Block {
 public:
  Layer(ParameterTable& table, const LayerSpec& spec, int64_t index, int64_t layers);

  std::vector<size_t> segments() const override { return {site_.segment}; }
  BlockNeeds needs(const BatchShape& shape) const override;
  void forward(const BlockCall& call) const override;
  void backward(const BlockCall& call) const override;

 private:
  struct Sublayer {
    std::optional<Norm> input_norm;
    std::unique_ptr<Branch> branch;
    std::optional<Norm> output_norm;
    DropoutMask dropout;
  };
  struct SublayerMemory;
  struct Memory;

  Memory memory(const BlockCall& call) const;
  Dropout stream_dropout(const BlockCall& call, const Sublayer& sublayer) const;
  // Finishes the branch, and leaves in `output` what it adds to the stream, before dropout.
  void contribution(const BlockCall& call, const Sublayer& sublayer, const SublayerMemory& memory,
                    const Tensor& output) const;
  // Runs the forward pass as far as the backward pass needs it. That is up to the last projection, or through
  // the norm that follows it.
  void forward_saved(const BlockCall& call, const Memory& memory) const;
  void recompute(const BlockCall& call, const Memory& memory) const;
  // `stream_grad` is the gradient of the sum that the sublayer joined. Its input's gradient is added to
  // `call.grad`.
  void backward_through(const BlockCall& call, const Sublayer& sublayer, const SublayerMemory& memory,
                        const Tensor& stream_grad) const;

  BranchSite site_;
  DType precision_;
  TensorShare share_;
  Recompute recompute_;
  bool parallel_residual_;
  float branch_scale_;
  Sublayer first_;
  Sublayer second_;
};

}  // namespace trainer
