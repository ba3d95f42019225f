// The transformer layer: pre-norm attention and a pre-norm feed-forward network, each on a residual branch.
#pragma once

#include <vector>

#include "trainer/model/architecture.h"
#include "trainer/model/block.h"
#include "trainer/model/layer_memory.h"
#include "trainer/model/linear.h"
#include "trainer/model/norm.h"
#include "trainer/model/spec.h"

namespace trainer {

class Layer final : public Block {
 public:
  Layer(ParameterTable& table, const ModelSpec& spec, const ModelOptions& options, uint16_t index);

  BlockNeeds needs() const override;
  void forward(const BlockCall& call) const override;
  void backward(const BlockCall& call) const override;

 private:
  struct Parts;

  Layer(ParameterTable& table, const Parts& parts);

  LayerMemory memory(const BlockCall& call) const;
  Rotary rotary(const BlockCall& call, const LayerActivations& values) const;
  Attention attention(const BlockCall& call, const LayerActivations& values) const;
  Dropout stream_dropout(const BlockCall& call, const DropoutMask& mask) const;
  // The gradient of a branch that joined the residual stream through `mask`.
  Tensor branch_gradient(const BlockCall& call, const DropoutMask& mask, const Tensor& buffer) const;
  void attend(const BlockCall& call, const LayerActivations& values) const;
  // All of the forward pass that the backward pass reads, which is all but the last projection.
  void activate(const BlockCall& call, const LayerActivations& values) const;
  void recompute(const BlockCall& call, const LayerActivations& values) const;

  const Architecture& architecture_;
  ModelSpec spec_;
  ModelOptions options_;
  LayerShape shape_;
  std::vector<double> frequencies_;
  size_t segment_;
  Norm attention_norm_;
  Linear qkv_;
  Storage query_norm_;
  Storage key_norm_;
  Linear attention_output_;
  Norm ffn_norm_;
  Linear up_;
  Linear down_;
  DropoutMask attention_mask_;
  DropoutMask attention_output_mask_;
  DropoutMask ffn_mask_;
};

}  // namespace trainer
