// What a kind of training supplies: its data and its model. Nothing past this point knows which kind it is.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "trainer/checkpoint/stored_model.h"
#include "trainer/config/config.h"
#include "trainer/data/dataset.h"
#include "trainer/model/block.h"

namespace trainer {

struct ValidationSet {
  std::string name;
  std::unique_ptr<Dataset> samples;
  std::vector<Fingerprint> fingerprints;  // Of the text or token files that it comes from.
};

struct Task {
  ModelSpec model;
  std::function<Model(const ModelSpec&, const ModelOptions&)> build_model;
  int64_t sample_length = 0;  // Rows that a sample takes in the model.
  std::unique_ptr<Dataset> train;
  std::vector<Fingerprint> fingerprints;  // Of the training files.
  std::vector<ValidationSet> validation;
  bool isolate_documents = false;
  std::optional<std::string> tokenizer;  // This and the companions are as in StoredModel.
  Companions companions;
  std::vector<std::string> summary;  // Lines on the data, for the console.
  std::vector<std::string> warnings;
};

enum class Sets : uint8_t { kAll, kValidation };

bool is_speech(const Config& config, const std::optional<StoredModel>& origin);

// What the run itself writes, and a search for data below a folder must therefore not find.
std::vector<std::filesystem::path> own_folders(const Config& config);

// Calls `open_text_task` or `open_speech_task`, by the architecture.
Task open_task(Config& config, const std::optional<StoredModel>& origin, Sets sets = Sets::kAll);
// Refuses a config of text that lacks a key of text, or has one of speech.
void check_text_keys(const Config& config);

// Language modelling. Fills in the model's shape and the tokenizer; `origin` is what model.from names.
// With Sets::kValidation the training set is empty, and its files are read only if their tails are held out.
Task open_text_task(Config& config, const std::optional<StoredModel>& origin, Sets sets = Sets::kAll);
// Speech recognition, likewise.
Task open_speech_task(Config& config, const std::optional<StoredModel>& origin, Sets wanted);

}  // namespace trainer
