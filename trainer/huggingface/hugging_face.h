// Reads and writes model folders that transformers loads.
#pragma once

#include <filesystem>
#include <string>

#include "trainer/checkpoint/stored_model.h"

namespace trainer {

class Job;

// A `source` that is no folder is looked for in the Hugging Face cache. A run stands for its newest intact
// checkpoint, or its best. With a `job`, every rank calls it, and they share the work of verifying.
StoredModel open_model(const std::filesystem::path& source, Pick pick = Pick::kNewest, Job* job = nullptr);

// The folder of a hub model, such as "openai-community/gpt2", in the local Hugging Face cache. If it is not
// there, the InputError gives the command that downloads it.
std::filesystem::path find_hub_model(const std::string& name);

// Every tensor is checked against the config before this returns.
StoredModel import_hugging_face(const std::filesystem::path& folder);

// Streams the weights, config and companions into `folder`, where nothing changes until all are complete.
// A GPT-2 without biases gets zero ones.
void export_hugging_face(const StoredModel& model, const std::filesystem::path& folder, DType dtype);

}  // namespace trainer
