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
  std::vector<Set> validation;  // The sets that data.val names.

  std::optional<std::string> tokenizer_key;   // The value of data.tokenizer, with its default filled in.
  std::optional<std::string> tokenizer_name;  // It has the meaning of StoredModel::tokenizer.
  Companions companions;
  std::optional<Tokenizer> tokenizer;  // A model's own is not read if only token files are used.
  std::optional<VocabularyGrowth> growth;
  std::optional<Fingerprint> tokenizer_fingerprint;  // It is set if the config names a tokenizer file.
  std::vector<std::string> notes;                    // These tell of the files that were found below folders.
  std::vector<std::string> warnings;
};

TextFiles open_text_files(const Config& config, const std::optional<StoredModel>& origin, Sets sets);
// Opens the tokenizer that text would get, and no data file.
TextFiles open_tokenizer_alone(Config config, const std::optional<StoredModel>& origin);

// Checks data.tokenizer against the tokenizer of the checkpoint that a run goes on from. Returns a warning
// about a mismatch that it lets pass.
std::optional<std::string> check_saved_tokenizer(const Config& config, const Checkpoint& checkpoint,
                                                 const Task& task);

// Returns a path that exists as it is, or else downloads the tokenizer of a model on the hub.
std::filesystem::path find_tokenizer(const std::string& name);

// Returns `wanted`, or else the number of processors that this process may use.
int tokenizing_threads(std::optional<int64_t> wanted);
// Writes a line of progress to standard error, which leaves standard output to a command's result.
void tell_progress(const std::string& line);

}  // namespace trainer
