// A model on disk, wherever it came from: a Hugging Face folder, a checkpoint, or a run.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "trainer/engine/logical_state.h"
#include "trainer/model/spec.h"

namespace trainer {

struct StoredModel {
  ModelSpec spec;
  DType precision = DType::kF32;         // What it was trained, or else stored, in.
  std::optional<std::string> tokenizer;  // If it has one that this program can use.
  std::optional<int64_t> step;           // Of a checkpoint.
  TensorSource weights;                  // Keeps the files open.
};

// A run stands for its newest intact checkpoint.
StoredModel open_model(const std::filesystem::path& source);

}  // namespace trainer
