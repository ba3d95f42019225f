// Finds, verifies and opens checkpoints: folders of safetensors by logical tensor, with a manifest.
#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>

#include "trainer/checkpoint/manifest.h"
#include "trainer/checkpoint/parts.h"
#include "trainer/checkpoint/stored_model.h"

namespace trainer {

class Job;

class Checkpoint {
 public:
  enum class Contents : uint8_t { kAll, kModel };

  static bool is_at(const std::filesystem::path& folder);

  // It does not verify the checksums of the tensors; `find_checkpoint` does.
  explicit Checkpoint(std::filesystem::path folder, Contents contents = Contents::kAll);

  const std::filesystem::path& folder() const { return folder_; }
  const Manifest& manifest() const { return manifest_; }
  // Reads this rank's share of the files; one that differs from what was written is an InputError.
  void verify(int rank, int ranks) const;

  StoredModel model() const;
  void restore(StateDict& state) const;

 private:
  TensorSource source(const std::string& kind) const;

  std::filesystem::path folder_;
  Manifest manifest_;
  std::vector<FileDigest> files_;  // Only the files of the requested contents are listed.
  std::shared_ptr<StoredParts> tensors_ = std::make_shared<StoredParts>();
};

struct CheckpointQuery {
  Pick pick = Pick::kNewest;
  Checkpoint::Contents contents = Checkpoint::Contents::kAll;
  int64_t latest_step = std::numeric_limits<int64_t>::max();
};

// Returns the checkpoint at `source`, or else the first of that run's checkpoints that verifies, with a
// warning for those passed over. If all are damaged, it throws an InputError. With a `job`, every rank calls
// it: rank 0 chooses, and each verifies a share.
std::optional<Checkpoint> find_checkpoint(const std::filesystem::path& source, Job* job,
                                          const CheckpointQuery& query = {});

}  // namespace trainer
