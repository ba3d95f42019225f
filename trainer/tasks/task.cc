#include "trainer/tasks/task.h"

#include "trainer/tasks/run_length.h"
#include "trainer/tasks/speech_settings.h"

namespace trainer {

bool is_speech(const Config& config, const std::optional<StoredModel>& origin) {
  return config.model.arch ? config.model.arch == "speech" : origin && origin->spec.is_speech();
}

std::vector<std::filesystem::path> own_folders(const Config& config) {
  std::vector<std::filesystem::path> folders = {config.run.dir};
  if (config.data.cache_dir) folders.emplace_back(*config.data.cache_dir);
  return folders;
}

Task open_task(Config& config, const std::optional<StoredModel>& origin, Sets sets) {
  const bool speech = is_speech(config, origin);
  if (!speech) check_text_keys(config);
  Task task = (speech ? open_speech_task : open_text_task)(config, origin, sets);
  if (sets == Sets::kAll && !batches_run_on(config)) {
    check_epochs(config, task.train->size());
    task.train->follow(RunLength(config, task.train->size()).epochs);
    task.summary.push_back(describe_epochs(config, task.train->size()));
  }
  return task;
}

void check_text_keys(const Config& config) {
  refuse_speech_keys(config);
  if (config.data.seq_length == 0)
    config.refuse("data.seq_length", "is required for text: the tokens in a sample");
}

}  // namespace trainer
