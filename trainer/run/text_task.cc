#include <fmt/format.h>

#include <utility>

#include "core/text.h"
#include "trainer/data/token_dataset.h"
#include "trainer/model/language_model.h"
#include "trainer/run/model_settings.h"
#include "trainer/run/task.h"

namespace trainer {
namespace {

// Ids this early in a set are checked before any work; later ones when their batch is packed.
constexpr int64_t kTokensCheckedAtStart = 32 * kMebibyte;

struct OpenSet {
  std::string key;  // The config key that it came from.
  std::string name;
  std::vector<TokenStream> streams;
};

// The training set comes first.
std::vector<OpenSet> open_sets(const DataSection& data) {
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
  auto dataset = std::make_unique<TokenDataset>(set.streams, config.data.seq_length, vocab_size,
                                                config.data.shuffle && set.key == "data.train"
                                                    ? std::optional<uint64_t>(config.run.seed)
                                                    : std::nullopt);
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

Task open_text_task(Config& config, const std::optional<StoredModel>& origin) {
  const std::vector<OpenSet> sets = open_sets(config.data);
  resolve_tokenizer(config, origin, sets);

  Task task{.model = resolve_model(config, origin ? &origin->spec : nullptr,
                                   config.data.tokenizer ? std::optional(kByteVocabSize) : std::nullopt),
            .build_model = build_language_model,
            .sample_length = config.data.seq_length};
  task.train = make_dataset(sets.front(), config, task.model.vocab_size);
  for (const TokenStream& stream : sets.front().streams)
    task.fingerprints.push_back(stream.file->fingerprint());
  for (size_t i = 1; i < sets.size(); ++i) {
    task.validation.push_back({sets[i].name, make_dataset(sets[i], config, task.model.vocab_size)});
  }
  std::string data =
      fmt::format("{} samples of {} tokens", with_commas(task.train->size()), config.data.seq_length);
  for (const ValidationSet& set : task.validation) {
    data += fmt::format("; {} in {}", with_commas(set.samples->size()), set.name);
  }
  task.tokenizer = config.data.tokenizer;
  task.summary = {data};
  return task;
}

}  // namespace trainer
