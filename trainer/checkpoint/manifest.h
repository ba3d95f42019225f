// Everything in a checkpoint that is not a tensor. docs/checkpoints.md describes the format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "optim/loss_scaler.h"
#include "trainer/checkpoint/safetensors.h"
#include "trainer/data/source.h"
#include "trainer/model/spec.h"

namespace trainer {

struct Progress {
  int64_t step = 0;     // Updates applied.
  int64_t samples = 0;  // The data position: samples drawn, those of skipped batches too.
  int64_t tokens = 0;   // Targets scored in applied updates.
  int64_t skips = 0;
  int64_t hopeless_skips = 0;  // In a row, with no lower loss scale to try.
  std::optional<double> first_loss;
  std::map<std::string, double> val_losses;  // Of this step's weights, if they were validated.
};

struct Manifest {
  ModelSpec model;
  DType precision = DType::kF32;
  std::optional<std::string> tokenizer;
  std::string config;  // YAML.
  Progress progress;
  std::optional<LossScaleState> loss_scale;  // If it is dynamic.
  std::vector<Fingerprint> data;
  std::vector<FileDigest> files;
};

// Thrown for a checkpoint that is intact, but from a later version.
class NewerFormatError : public InputError {
 public:
  using InputError::InputError;
};

Manifest read_manifest(const std::filesystem::path& file);
std::string to_text(const Manifest& manifest);

}  // namespace trainer
