// A task's samples, as the loader and the engine see them: counted, and packed into opaque micro-batches.
#pragma once

#include <cstdint>
#include <span>

#include "core/immovable.h"
#include "core/tensor.h"

namespace trainer {

// Its methods may be called from a loader thread.
class Dataset : public Immovable {
 public:
  virtual int64_t size() const = 0;
  // How many of the sample's targets enter the loss.
  virtual int64_t scored_targets(int64_t sample) const = 0;

  virtual int64_t payload_bytes(int64_t micro_batch_size) const = 0;
  // Packs the samples into host memory, and fills the rest of the micro-batch with unscored rows.
  virtual void pack(std::span<const int64_t> samples, int64_t micro_batch_size,
                    const Tensor& payload) const = 0;
};

}  // namespace trainer
