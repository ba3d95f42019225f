// Loads a batch so that every rank learns of a file that one rank cannot read, before any of them uses it.
#pragma once

#include "comm/job/job.h"
#include "trainer/data/batch_loader.h"

namespace trainer {

// Every rank throws it for the same batch, so they can still save together.
class UnreadableBatch : public InputError {
 public:
  using InputError::InputError;
};

struct AgreedBatch {
  Batch batch;
  double waited_ms = 0;  // How long this rank waited for the others after it had its share.
};

// Every rank calls it.
AgreedBatch load_agreed(Job& job, BatchLoader& loader, const BatchRequest& request);

}  // namespace trainer
