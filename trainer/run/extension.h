// Works out what moving a stored run's end does to its learning rate, and which of its checkpoints must
// outlast that.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "trainer/checkpoint/checkpoint.h"
#include "trainer/setup/experiment.h"

namespace trainer {

class Extension {
 public:
  enum class Source : uint8_t { kUnfinishedRun, kFinishedRun, kAnotherRun };

  // A session that starts from no checkpoint extends nothing.
  Extension() = default;
  // `experiment` goes on from `checkpoint`, which was written with the settings `saved`.
  Extension(const Experiment& experiment, const Config& saved, const Checkpoint& checkpoint, Source source);

  // Marks the checkpoint of the run's former end, and the one offered as a branch point, to be kept for good.
  void keep_checkpoints() const;
  void announce() const;

 private:
  std::filesystem::path run_;
  std::optional<int64_t> former_end_;
  std::optional<int64_t> branch_point_;
  std::string warning_;
};

}  // namespace trainer
