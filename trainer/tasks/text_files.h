// Opens the files that the `data` keys name: chooses the tokenizer, and tokenizes what is text.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "trainer/checkpoint/checkpoint.h"
#include "trainer/data/text_dataset.h"
#include "trainer/tasks/task.h"

namespace trainer {

struct TextFiles {
  struct Set {
    std::string name;
    std::vector<OpenSource> sources;
  };

  std::vector<OpenSource> train;
  std::vector<Set> validation;  // Those of data.val.

  std::optional<std::string> tokenizer_name;  // As in StoredModel, like the next.
  Companions companions;
  std::optional<Tokenizer> tokenizer;  // A model's own is not read if only token files are used.
  std::optional<Fingerprint> tokenizer_fingerprint;  // Of one that the config names.
  std::vector<std::string> notes;                    // On the files that were found below folders.
  std::vector<std::string> warnings;
};

// Writes "bytes" into the config if that is the tokenizer.
TextFiles open_text_files(Config& config, const std::optional<StoredModel>& origin, Sets sets);

// For a run that goes on from a checkpoint: checks data.tokenizer against the one that the checkpoint holds.
void check_saved_tokenizer(const Config& config, const Checkpoint& checkpoint, Task& task);

// A path as it is, or else the folder of a hub model in the local cache.
std::filesystem::path find_tokenizer(const std::string& name);

// As many as this process may use, unless `wanted` says otherwise.
int tokenizing_threads(std::optional<int64_t> wanted);
// A Tell. It writes to standard error, which leaves standard output to a command's result.
void tell_progress(const std::string& line);

}  // namespace trainer
