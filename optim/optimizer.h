// Turns gradients into new weights. It holds the fp32 master weights and the moments.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/arena.h"
#include "core/device.h"
#include "core/kernels.h"

namespace trainer {

struct OptimizerOptions {
  bool decoupled_decay = false;  // AdamW rather than Adam.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double clip_norm = 0;  // 0 is off.
};

// The part of one logical tensor that lies in this rank's flat buffers.
struct Piece {
  size_t parameter = 0;  // Its place in the parameter table.
  int64_t first = 0;     // Within the logical tensor.
  int64_t offset = 0;    // Within the flat buffers.
  int64_t count = 0;
  bool decay = false;
};

// One fp32 value per element of the flat buffers, which a checkpoint must keep.
struct OptimizerState {
  std::string name;
  Tensor values;
};

class Optimizer {
 public:
  Optimizer(Arena& arena, const OptimizerOptions& options, const std::vector<Piece>& pieces,
            const Tensor& weights, const Tensor& gradients);

  // Clears the master weights and the moments. It comes before any other use of the memory.
  void reset(Stream& stream) const;

  const std::vector<Piece>& pieces() const { return pieces_; }
  const Tensor& master_weights() const { return buffers_.master_weights; }
  std::vector<OptimizerState> state() const;
  // Of the state and the master weights, unless those are the weights themselves.
  int64_t bytes() const;
  // Rounds the master weights into the weights that the model reads.
  void publish_weights(Kernels& kernels) const;

  // Sends the device the settings of update `number`, counted from 1, for gradients made with `loss_scale`.
  // Call it while the stream is idle: a copy from unpinned memory may wait for the stream.
  void prepare(Stream& stream, int64_t number, double learning_rate, double loss_scale);
  // `totals` is on the device, so the host need not wait to learn the norm.
  void update(Kernels& kernels, const Tensor& totals) const;

 private:
  OptimizerOptions options_;
  std::vector<Piece> pieces_;
  AdamStep settings_;
  AdamUpdate buffers_;
};

}  // namespace trainer
