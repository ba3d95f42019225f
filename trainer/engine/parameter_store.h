// Holds one model's weights on one rank, however they are spread over ranks. It needs no optimizer: a frozen
// tensor is nothing but its weights here, and an optimizer is a client that updates the trainable ones.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "optim/swap_file.h"
#include "trainer/engine/quantize.h"
#include "trainer/engine/weights.h"

namespace trainer {

class ParameterStore : public Immovable {
 public:
  // The weights start as zeros. The references must outlive the store.
  ParameterStore(MemoryPlanner& planner, DeviceContext& context, const Model& model,
                 const EngineOptions& options);

  const ParameterTable& table() const { return table_; }
  const EngineOptions& options() const { return options_; }
  const Stage& stage() const { return stage_; }
  Weights& weights() { return weights_; }

  // This rank's shards of the frozen segments. The functions that read and write them take an index into
  // this list and the number of the first element, and they block.
  const std::vector<TensorShard>& frozen_shards() const { return frozen_; }
  void write_frozen(size_t shard, int64_t first, std::span<const float> values);
  // Gives the values that the model reads.
  void read_frozen_rounded(size_t shard, int64_t first, std::span<float> values) const;
  // Gives the values that were written, if this rank counts the shard and has a run folder.
  void read_frozen(size_t shard, int64_t first, std::span<float> values) const;
  // Quantized matrices are in no shard, since they are only ever loaded whole.
  void load_quantized(const TensorSource& source);

 private:
  // Whether a checkpoint will be asked to hold the shard as it was written.
  bool is_saved(const TensorShard& shard) const;
  Tensor on_device(size_t shard, int64_t first, size_t count) const;

  DeviceContext& context_;
  const ParameterTable& table_;
  const EngineOptions& options_;
  Stage stage_;
  Weights weights_;
  std::vector<TensorShard> frozen_;

  // A checkpoint must hold a frozen tensor exactly as it came, though 16-bit weights have no master copy. So
  // the bits in which a value differs from its rounding go to a file, which exists only once any differ.
  std::optional<SwapFile> lost_bits_;
  std::vector<int64_t> lost_bits_offsets_;  // In elements, for each shard and then for the file's end.
};

}  // namespace trainer
