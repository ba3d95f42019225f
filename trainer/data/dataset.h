// A task's samples, as the loader and the engine see them: counted, and packed into opaque micro-batches.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "core/immovable.h"
#include "trainer/data/batch.h"
#include "trainer/data/epochs.h"
#include "trainer/data/task_metrics.h"

namespace trainer {

// What a checkpoint keeps, beside the data position, to go on with the right samples.
using Cursors = std::map<std::string, int64_t>;

// Its methods may be called from a loader thread.
class Dataset : public Immovable {
 public:
  // The positions that one epoch takes.
  virtual int64_t size() const = 0;
  // Which sample stands at a position of the run. Positions run on from one epoch into the next.
  virtual int64_t sample_at(int64_t position) const { return position % size(); }
  // Fits the order to the positions that the run takes. It comes before any use of them.
  virtual void follow(const Epochs& /*epochs*/) {}
  virtual Cursors cursors_at(int64_t /*position*/) const { return {}; }
  // Makes the order go on from a checkpoint, whose sources may have been other ones.
  virtual void resume_at(int64_t /*position*/, const Cursors& /*cursors*/) {}

  // Reading a file that has changed is an InputError. This looks for such a change in a few files, and in
  // others at the next call.
  virtual void check_files() const {}

  // For people: where the sample comes from.
  virtual std::string name_of(int64_t sample) const { return "sample " + std::to_string(sample); }
  // How many of the sample's targets enter the loss.
  virtual int64_t scored_targets(int64_t sample) const = 0;

  // `Batch::length` for a global batch of these.
  virtual int64_t batch_length(std::span<const int64_t> /*samples*/) const { return 0; }
  virtual int64_t payload_bytes(int64_t micro_batch_size) const = 0;
  // Packs the samples into host memory, and fills the rest of the micro-batch with unscored rows.
  virtual void pack(std::span<const int64_t> samples, int64_t micro_batch_size,
                    const Tensor& payload) const = 0;

  // For a task that measures more than the loss: its figures at zero, and what a micro-batch adds to them.
  virtual TaskMetrics blank_tally() const { return {}; }
  virtual void count(const MicroResult& /*micro*/, TaskMetrics& /*totals*/) const {}
};

}  // namespace trainer
