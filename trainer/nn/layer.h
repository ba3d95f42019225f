// The transformer layer: two pre-norm residual branches, of which the first mixes tokens and the second
// transforms each token by itself.
#pragma once

#include <memory>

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
    Norm norm;
    std::unique_ptr<Branch> branch;
    DropoutMask dropout;
  };
  struct SublayerMemory;
  struct Memory;

  Memory memory(const BlockCall& call) const;
  Dropout stream_dropout(const BlockCall& call, const Sublayer& sublayer) const;
  // Runs the forward pass as far as the backward pass needs it, which is up to the last projection.
  void forward_saved(const BlockCall& call, const Memory& memory) const;
  void recompute(const BlockCall& call, const Memory& memory) const;
  // `input` is the residual stream as it entered the sublayer.
  void backward_through(const BlockCall& call, const Sublayer& sublayer, const SublayerMemory& memory,
                        const Tensor& input) const;

  BranchSite site_;
  DType precision_;
  TensorShare share_;
  Recompute recompute_;
  Sublayer first_;
  Sublayer second_;
};

}  // namespace trainer
