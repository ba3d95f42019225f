// Reads and writes model folders that transformers loads.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "trainer/checkpoint/stored_model.h"

namespace trainer {

class Job;

// A `source` that is no folder is downloaded from the Hugging Face hub. A run stands for its newest intact
// checkpoint, or its best. With a `job`, every rank calls it, and they share the work of verifying. A LoRA
// run comes with its base, which is first looked for at `base`.
StoredModel open_model(const std::filesystem::path& source, Pick pick = Pick::kNewest, Job* job = nullptr,
                       const std::optional<std::string>& base = {});

// Every tensor is checked against the config before this returns.
StoredModel import_hugging_face(const std::filesystem::path& folder);
// Reads the config and the companions. The result's `weights` is empty.
StoredModel import_without_weights(const std::filesystem::path& folder);
// Reads a model.safetensors.index.json. Returns the name of each tensor's file, by the tensor's name.
std::map<std::string, std::string> read_weight_map(const std::filesystem::path& index);

// Returns the model's companions, with the changes under which transformers tokenizes as training did and
// stops where training ended a document or a turn. A file that needs none keeps its bytes. `source` names the
// model, and `warnings` gains a line for whatever cannot be arranged.
Companions companions_for_export(const StoredModel& model, const std::string& source,
                                 std::vector<std::string>& warnings);

// Streams the weights, config and companions into `folder`, where nothing changes until all are complete.
// A GPT-2 without biases gets zero ones.
void export_hugging_face(const StoredModel& model, const std::filesystem::path& folder, DType dtype);

}  // namespace trainer
