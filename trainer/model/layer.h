// The transformer layer: pre-norm attention and a pre-norm feed-forward network, each on a residual branch.
#pragma once

#include "trainer/model/block.h"
#include "trainer/model/linear.h"
#include "trainer/model/norm.h"
#include "trainer/model/spec.h"

namespace trainer {

AttentionShape attention_shape(const ModelSpec& spec, const ModelOptions& options);

class Layer final : public Block {
 public:
  Layer(ParameterTable& table, const ModelSpec& spec, const ModelOptions& options, uint16_t index);

  BlockNeeds needs() const override;
  void forward(const BlockCall& call) const override;
  void backward(const BlockCall& call) const override;

 private:
  struct Saved;
  struct Scratch;

  Attention attention(const BlockCall& call, const Saved& saved) const;

  ModelSpec spec_;
  ModelOptions options_;
  size_t segment_;
  Norm attention_norm_;
  Linear qkv_;
  Linear attention_output_;
  Norm ffn_norm_;
  Linear up_;
  Linear down_;
  DropoutMask attention_mask_;
  DropoutMask attention_output_mask_;
  DropoutMask ffn_mask_;
};

}  // namespace trainer
