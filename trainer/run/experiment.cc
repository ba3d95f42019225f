#include "trainer/run/experiment.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "core/text.h"
#include "trainer/data/token_dataset.h"
#include "trainer/run/model_settings.h"
#include "trainer/run/optim_settings.h"

namespace trainer {
namespace {

// Ids this early in a set are checked before any work; later ones when their batch is packed.
constexpr int64_t kTokensCheckedAtStart = 32 * kMebibyte;
constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max() / 2;

struct OpenSet {
  std::string key;  // The config key that it came from.
  std::string name;
  std::vector<TokenStream> streams;
};

// The training set comes first.
std::vector<OpenSet> open_sets(const Config::Data& data) {
  SplitStreams train = split_streams(open_token_files(data.train), data.val_fraction);
  std::vector<OpenSet> sets = {{"data.train", "train", std::move(train.heads)}};
  if (data.val_fraction > 0) sets.push_back({"data.val_fraction", "val", std::move(train.tails)});
  for (const NamedSources& set : data.val.value_or(std::vector<NamedSources>{})) {
    sets.push_back({"data.val", set.name, split_streams(open_token_files(set.sources), 0).heads});
  }
  return sets;
}

void resolve_tokenizer(Config& config, const std::optional<StoredModel>& origin,
                       const std::vector<OpenSet>& sets) {
  if (config.data.tokenizer) return;
  if (origin) config.data.tokenizer = origin->tokenizer;
  for (const OpenSet& set : sets) {
    for (const TokenStream& stream : set.streams) {
      if (config.data.tokenizer || !stream.file->is_text()) continue;
      if (origin) {
        config.refuse("model.from",
                      fmt::format("has no tokenizer that this version can use, and {} is text; give "
                                  "token files, or set data.tokenizer: bytes",
                                  stream.file->path()));
      }
      config.data.tokenizer = "bytes";
    }
  }
}

std::unique_ptr<Dataset> make_dataset(const OpenSet& set, const Config& config, int64_t vocab_size) {
  auto dataset = std::make_unique<TokenDataset>(set.streams, config.data.seq_length, vocab_size);
  if (dataset->size() == 0) {
    config.refuse(set.key,
                  fmt::format("gives set {} no sample: it has {} tokens, and data.seq_length {} needs {} "
                              "in one file",
                              set.name, with_commas(dataset->tokens()), config.data.seq_length,
                              config.data.seq_length + 1));
  }
  dataset->check_ids(kTokensCheckedAtStart);
  return dataset;
}

}  // namespace

RunLength::RunLength(const Config& config, int64_t epoch_samples)
    : max_steps(config.trainer.max_steps.value_or(kUnlimited)),
      max_samples(kUnlimited),
      batch_size(config.trainer.global_batch_size) {
  if (const auto epochs = config.trainer.max_epochs; epochs && *epochs < kUnlimited / epoch_samples) {
    max_samples = *epochs * epoch_samples;
  }
}

int64_t RunLength::steps_left(int64_t step, int64_t samples) const {
  return std::max<int64_t>(0, std::min(max_steps - step, ceil_div(max_samples - samples, batch_size)));
}

Experiment resolve_experiment(Config config, const std::optional<StoredModel>& origin) {
  const std::vector<OpenSet> sets = open_sets(config.data);
  resolve_tokenizer(config, origin, sets);

  Experiment experiment;
  experiment.model = resolve_model(config, origin ? &origin->spec : nullptr);
  experiment.train = make_dataset(sets.front(), config, experiment.model.vocab_size);
  for (const TokenStream& stream : sets.front().streams) {
    experiment.fingerprints.push_back(stream.file->fingerprint());
  }
  for (size_t i = 1; i < sets.size(); ++i) {
    experiment.validation.push_back(
        {sets[i].name, make_dataset(sets[i], config, experiment.model.vocab_size)});
  }
  experiment.length = RunLength(config, experiment.train->size());
  experiment.schedule = resolve_schedule(config, experiment.length.steps_left(0, 0));
  experiment.config = std::move(config);
  return experiment;
}

}  // namespace trainer
