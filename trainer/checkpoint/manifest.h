// The manifest is everything in a checkpoint that is not a tensor. docs/checkpoints.md describes the format.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "optim/loss_scaler.h"
#include "trainer/checkpoint/progress.h"
#include "trainer/checkpoint/safetensors.h"
#include "trainer/checkpoint/stored_model.h"
#include "trainer/data/dataset.h"
#include "trainer/data/source.h"
#include "trainer/model/spec.h"

namespace trainer {

inline constexpr const char* kManifestName = "manifest.json";

struct Manifest {
  ModelSpec model;
  DType precision = DType::kF32;
  std::optional<std::string> tokenizer;
  std::string config;  // The config is stored as YAML.
  Progress progress;
  std::optional<LossScaleState> loss_scale;  // A fixed loss scale is not stored.
  std::vector<Fingerprint> data;
  Cursors cursors;
  std::optional<BaseReference> base;
  std::vector<FileDigest> files;  // These cover the tensors and the companion files.
};

// This is thrown for a checkpoint that is intact, but from a later version.
class NewerFormatError : public InputError {
 public:
  using InputError::InputError;
};

Manifest read_manifest(const std::filesystem::path& file);
std::string to_text(const Manifest& manifest);

}  // namespace trainer
