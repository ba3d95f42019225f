// A model on disk, wherever it came from: a Hugging Face folder, a checkpoint, or a run.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "core/companions.h"
#include "trainer/engine/state_dict.h"
#include "trainer/model/spec.h"

namespace trainer {

struct StoredModel {
  ModelSpec spec;
  DType precision = DType::kF32;         // What it was trained, or else stored, in.
  std::optional<std::string> tokenizer;  // "bytes", or "tokenizer.json" for the one among the companions.
  std::optional<int64_t> step;           // Of a checkpoint.
  TensorSource weights;                  // Keeps the files open.
  Companions companions;
};

// Which of its checkpoints a run stands for.
enum class Pick : uint8_t { kNewest, kBest };

}  // namespace trainer
