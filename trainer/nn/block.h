// A model is a list of blocks, each with an explicit forward and backward pass and no state of its own.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/fp8.h"
#include "core/immovable.h"
#include "core/kernels.h"
#include "trainer/data/batch.h"
#include "trainer/nn/parameter_table.h"
#include "trainer/nn/router_sums.h"
#include "trainer/nn/tensor_group.h"

namespace trainer {

enum class RunMode : uint8_t {
  kTrain,     // Dropout is on, and a backward pass follows the forward pass.
  kEvaluate,  // Only the forward pass runs.
  kDecode,    // The micro-batch is the next tokens of some sequences, whose earlier tokens are in the cache.
};

// Which keys each query of a micro-batch sees (core/positions.h). With neither tensor, attention is causal.
struct AttentionMask {
  Tensor document_starts;  // int32 [N]: a query sees only its own document, in which positions restart
  Tensor lengths;          // int32 [B]: a query sees its whole sample, in both directions, up to the padding
};

// Everything that one pass of one block over one micro-batch may touch.
struct BlockCall {
  Kernels& kernels;
  RunMode mode;
  BatchShape shape;
  MicroBatch batch;
  AttentionMask mask;
  const SegmentViews& weights;
  const SegmentViews& gradients;  // The backward pass adds to them, and the forward pass has none.

  // With context parallelism, N stands for `shape.rows()` except in attention itself.
  // With sequence parallelism, `input`, `output` and `grad` hold only this rank's share of the N rows.
  Tensor input;    // [N, C]: the previous block's output
  Tensor output;   // [N, C]: written by the forward pass
  Tensor saved;    // bytes that are kept from the forward pass to the backward pass
  Tensor scratch;  // bytes that last for this call only
  Tensor grad;     // [N, C]: the backward pass finds the output's gradient here, and leaves the input's

  // Every tensor-parallel rank adds the same values to these sums, and the step counts them once.
  Tensor loss_sum;        // fp64 [1]
  Tensor named_sums;      // fp64 [Model::sum_names]
  Tensor gradient_scale;  // fp32 [1]: the loss scale over the step's number of targets in the loss
  Tensor update;          // int64 [1]: the number of the update that is being attempted
  Tensor results;         // bytes that the last block hands to the host; they start as zeros

  TensorGroup group;

  Tensor cache;                       // bytes that last from one call to the next while decoding
  std::span<const SequenceRun> runs;  // These say which rows go with which slot of the cache.

  Tensor linear_scratch;      // bytes that last for one call of a `Linear`
  int64_t padded_length = 0;  // The length that samples would have, had they been padded.
  // These bytes last from a micro-batch's first block to the end of its head's backward pass. They carry a
  // teacher's residual stream, and only a model without pipeline stages may have them.
  Tensor teacher_stream;

  // These are null in a call that no engine made.
  Lane* context_lane = nullptr;
  Lane* expert_lane = nullptr;
  // These go with `Storage::fp8_index`. A matrix without codes here is rounded at each use.
  std::span<const Fp8Codes> fp8_weights;

  bool training() const { return mode == RunMode::kTrain; }
  // Recomputation is part of the backward pass.
  bool is_backward() const { return !gradients.segments.empty(); }
  // Dropout applies only in training. This is the dropout of all N rows, as attention sees them.
  Dropout dropout_of_all_rows(const DropoutMask& dropout_mask) const {
    if (!training()) return {};
    if (batch.origins.places.empty()) return {dropout_mask, batch.positions, shape.length};
    return {dropout_mask, batch.origins.positions, padded_length, 0, batch.origins.places};
  }
  Dropout dropout(const DropoutMask& dropout_mask) const {
    Dropout own = dropout_of_all_rows(dropout_mask);
    own.first_row = shape.first_row();
    return own;
  }
  // A frozen tensor has no gradient, and kernels skip the work for one that is left out.
  Tensor gradient(const Storage& storage) const { return storage.trainable ? gradients[storage] : Tensor{}; }
};

inline void scale_in_place(Kernels& kernels, const Tensor& values, float factor) {
  if (factor != 1) kernels.scaled_copy({values, values, factor});
}

// Row i of the output is row `numbers[i]` of the input, or zeros if that is -1. This is an embedding's
// look-up.
inline void gather_rows(Kernels& kernels, const Tensor& input, const Tensor& numbers, const Tensor& output) {
  kernels.embedding_forward(
      {.tokens = numbers.reshape(1, output.rows), .token_table = input, .output = output});
}

// What a block or a branch asks of the kernels, and of the scratch memory of its linear layers.
struct KernelNeeds {
  int64_t linear_bytes = 0;
  int64_t max_width = 0;
  AttentionShape attention;
  AttentionScores scores;

  // Makes these needs cover `other` too.
  void include(const KernelNeeds& other);
};

// What a block takes for a micro-batch of some shape.
struct BlockNeeds {
  int64_t saved_bytes = 0;
  int64_t scratch_bytes = 0;
  int64_t cache_bytes = 0;
  int64_t result_bytes = 0;
  int64_t teacher_stream_bytes = 0;
  KernelNeeds kernels;
};

class Block : public Immovable {
 public:
  // The segments that it reads, each standing for its siblings too.
  virtual std::vector<size_t> segments() const = 0;
  virtual BlockNeeds needs(const BatchShape& shape) const = 0;
  virtual void forward(const BlockCall& call) const = 0;
  virtual void backward(const BlockCall& call) const = 0;
};

// It allocates nothing, and the names and shapes of its parameters do not depend on the options.
struct Model {
  Model() = default;
  Model(const ModelOptions& options, int64_t stream_width);

  // Appends a block, and widens the kernels' limits for it.
  void add(std::unique_ptr<Block> block);
  // Declares a number that blocks add up over a step and over all ranks. Returns its place in `named_sums`.
  int64_t add_sum(std::string name);

  const ModelOptions& options() const { return table.options(); }
  // The segments that hold the block's tensors, in rising order.
  std::vector<size_t> segments_of(size_t block) const;
  // The backward pass stops after this block. It is `blocks.size()` if everything is frozen.
  size_t first_trained_block() const;

  ParameterTable table = ParameterTable();
  std::vector<std::unique_ptr<Block>> blocks;  // The input comes first, then the layers, then the head.
  int64_t width = 0;                           // The width of the residual stream.
  KernelLimits limits;
  std::vector<std::string> sum_names;
  std::vector<RouterSums> routers;  // There is one for each sparse layer.
  // Finds the mask in a micro-batch's payload, so that layers need not know the task's format.
  std::function<AttentionMask(const Tensor& payload, const BatchShape& shape)> mask_of =
      [](const Tensor& /*payload*/, const BatchShape& /*shape*/) { return AttentionMask{}; };
};

}  // namespace trainer
