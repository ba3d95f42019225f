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

class Job;

enum class Pick : uint8_t { kNewest, kBest };

// A `source` that is no folder is looked for in the Hugging Face cache. A run stands for its newest intact
// checkpoint, or its best. With a `job`, every rank calls it, and they share the work of verifying.
StoredModel open_model(const std::filesystem::path& source, Pick pick = Pick::kNewest, Job* job = nullptr);

}  // namespace trainer
