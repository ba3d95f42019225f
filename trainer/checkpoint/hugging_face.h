// Reads and writes model folders that transformers loads.
#pragma once

#include <filesystem>

#include "trainer/checkpoint/stored_model.h"

namespace trainer {

// Every tensor is checked against the config before this returns.
StoredModel import_hugging_face(const std::filesystem::path& folder);

// Streams config.json and model.safetensors into `folder`. A model without biases gets zero ones.
void export_hugging_face(const StoredModel& model, const std::filesystem::path& folder, DType dtype);

}  // namespace trainer
