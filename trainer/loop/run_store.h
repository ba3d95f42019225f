// Where a run keeps its checkpoints, as the training loop sees it.
#pragma once

#include <cstdint>
#include <functional>

#include "core/immovable.h"
#include "trainer/checkpoint/progress.h"

namespace trainer {

// Every rank makes the same calls, except of the questions.
class RunStore : public Immovable {
 public:
  // Returns once the state has been copied. A step that is stored already only gets the new `progress`.
  virtual void save(const Progress& progress) = 0;
  // Says that no rank is writing any more, so that the save in progress, if any, can be committed.
  virtual void confirm() = 0;
  // Waits until it has been.
  virtual void finish() = 0;
  // Loads the newest checkpoint up to `step`, stores `edit` of its progress there, and drops the later ones.
  virtual Progress roll_back(int64_t step, const std::function<void(Progress&)>& edit) = 0;

  virtual bool holds(int64_t step) const = 0;
  virtual bool is_writing() = 0;
  // On rank 0: whether the place of the checkpoints is gone. The next save then goes elsewhere, and throws.
  virtual bool is_lost() = 0;
  // On rank 0: how long a save takes, as measured or else as estimated.
  virtual double save_seconds() const = 0;
};

}  // namespace trainer
