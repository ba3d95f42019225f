// A model is a list of blocks, each with an explicit forward and backward pass and no state of its own.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "core/immovable.h"
#include "core/kernels.h"
#include "trainer/data/batch.h"
#include "trainer/model/parameter_table.h"
#include "trainer/model/tensor_group.h"

namespace trainer {

// Everything that one pass of one block over one micro-batch may touch.
struct BlockCall {
  Kernels& kernels;
  bool training;  // Dropout is on, and a backward pass follows the forward pass.
  MicroBatch batch;
  const SegmentViews& weights;
  const SegmentViews& gradients;  // Backward adds to them; forward has none.

  Tensor input;    // [N, C]: the previous block's output.
  Tensor output;   // [N, C]: written by forward.
  Tensor saved;    // Bytes kept from forward to backward.
  Tensor scratch;  // Bytes that last for this call only.
  Tensor grad;     // [N, C]: backward finds the output's gradient here, and leaves the input's.

  Tensor loss_sum;        // fp64 [1]: the last block adds the loss of each scored target.
  Tensor gradient_scale;  // fp32 [1]: the loss scale over the step's count of scored targets.
  Tensor update;          // int64 [1]: the number of the update that is being attempted.
  Tensor results;         // `Model::result_bytes`: what the last block's forward pass hands to the host.

  TensorGroup group;  // With sequence parallelism, the N of the three tensors above is this rank's share.

  // Only when generating, where the micro-batch is the next tokens of one sample.
  Tensor cache;      // Bytes: `cache_bytes_per_token` for each token so far, these included.
  int64_t past = 0;  // The tokens before these.
  Tensor logits;     // [R, padded V]: the last block writes those of the last R rows, uncapped, and no loss.

  // The mask during training, and none otherwise.
  Dropout dropout(const DropoutMask& mask) const {
    return training ? Dropout{mask, batch.positions} : Dropout{};
  }
};

struct BlockNeeds {
  std::vector<size_t> segments;
  int64_t saved_bytes = 0;
  int64_t scratch_bytes = 0;
  int64_t cache_bytes_per_token = 0;
  // The sizes of what a forward and a backward pass gather or scatter in a tensor group; an all-reduce does
  // both.
  int64_t exchanged_bytes = 0;
};

class Block : public Immovable {
 public:
  virtual BlockNeeds needs() const = 0;
  virtual void forward(const BlockCall& call) const = 0;
  virtual void backward(const BlockCall& call) const = 0;
};

struct Model {
  ParameterTable table = ParameterTable();
  std::vector<std::unique_ptr<Block>> blocks;  // The input, the layers, the head.
  int64_t width = 0;                           // Of what passes between blocks.
  KernelLimits limits;
  int64_t result_bytes = 0;  // For each micro-batch.
  // For batches that vary in length: the same model for fewer rows a sample, which fits this one's memory.
  std::function<Model(int64_t length)> shortened;
};

}  // namespace trainer
