// Packs batches into pinned memory, one ahead of the step, on a thread of its own.
#pragma once

#include <array>
#include <cstdint>
#include <future>

#include "core/device.h"
#include "trainer/data/batch.h"
#include "trainer/data/dataset.h"
#include "trainer/data/epochs.h"

namespace trainer {

// The global batch that starts at position `first`. It is short if `end` comes early, or if `epochs` cuts it.
struct BatchRequest {
  const Dataset* dataset = nullptr;
  int64_t first = 0;
  int64_t end = 0;
  Epochs epochs;
  bool spread = false;  // The positions up to `end` stand for a fixed sample of the whole dataset.

  bool operator==(const BatchRequest&) const = default;
};

class BatchLoader {
 public:
  BatchLoader(Device& device, const BatchGeometry& geometry);

  int64_t samples_in(const BatchRequest& request) const;
  // Also starts on the batch that follows. The result is valid until the next call.
  Batch load(const BatchRequest& request);
  // Waits for the batch that was started, and forgets it, so that its dataset may change.
  void discard_prefetched();

 private:
  void start(const BatchRequest& request);
  Batch pack(const BatchRequest& request, const Tensor& bytes) const;

  BatchGeometry geometry_;
  std::array<Buffer, 2> buffers_;
  BatchRequest pending_request_;
  std::future<Batch> pending_;  // Fills buffers_[0]. Declared last, so that it is waited for first.
};

}  // namespace trainer
