// Writes, finds and opens a run's checkpoints: folders of safetensors by logical tensor, with a manifest.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "trainer/checkpoint/manifest.h"
#include "trainer/checkpoint/stored_model.h"
#include "trainer/engine/logical_state.h"

namespace trainer {

class Checkpoint {
 public:
  static bool is_at(const std::filesystem::path& folder);

  explicit Checkpoint(std::filesystem::path folder);

  const std::filesystem::path& folder() const { return folder_; }
  const Manifest& manifest() const { return manifest_; }
  // Reads every byte; a file that differs from what was written is an InputError.
  void verify() const;

  StoredModel model() const;
  void restore(LogicalState& state) const;

 private:
  TensorSource source(const std::string& kind) const;

  std::filesystem::path folder_;
  Manifest manifest_;
  std::shared_ptr<TensorFiles> tensors_;
};

bool has_checkpoints(const std::filesystem::path& run);

// The newest that verifies, with a warning for each newer one. If there are only damaged ones, an InputError.
std::optional<Checkpoint> newest_checkpoint(const std::filesystem::path& run);

// The checkpoint appears whole or not at all. Only then are all but the last `keep` deleted. Returns its
// folder.
std::filesystem::path save_checkpoint(const std::filesystem::path& run, Manifest manifest,
                                      LogicalState& state, int64_t keep);

// Replaces the validation losses in a checkpoint's manifest, atomically.
void record_val_losses(const std::filesystem::path& folder, const std::map<std::string, double>& losses);

}  // namespace trainer
