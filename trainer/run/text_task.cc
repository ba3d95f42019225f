#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/text.h"
#include "trainer/model/language_model.h"
#include "trainer/run/model_settings.h"
#include "trainer/run/run_length.h"
#include "trainer/run/task.h"
#include "trainer/run/text_files.h"

namespace trainer {
namespace {

// Ids this early in a set are checked before any work; later ones when their batch is packed.
constexpr int64_t kTokensCheckedAtStart = 32 * kMebibyte;

SampleCounts total_of(const TextDataset& dataset) {
  SampleCounts total;
  for (const SampleCounts& counts : dataset.counts()) total += counts;
  return total;
}

void check_has_samples(const Config& config, const std::string& key, const std::string& what,
                       const SampleCounts& counts) {
  if (counts.samples > 0) return;
  const int64_t length = config.data.seq_length;
  std::string cause = fmt::format("it has {} tokens, and data.seq_length {} needs {} in one file",
                                  with_commas(counts.tokens), length, length + 1);
  if (counts.records > 0) {
    cause = fmt::format("none of its {} records has an answer within data.seq_length, {}",
                        with_commas(counts.records), length);
  }
  if (counts.bad > 0) cause += fmt::format("; {} bad records were skipped", with_commas(counts.bad));
  config.refuse(key, fmt::format("gives {} no sample: {}", what, cause));
}

std::string describe(const SampleCounts& counts, bool isolated) {
  std::string text = fmt::format(
      "{} samples, {} tokens, {}{} scored", with_commas(counts.samples), with_commas(counts.tokens),
      isolated && counts.records == 0 ? "at most " : "", with_commas(counts.scored));
  if (counts.records > 0) {
    text +=
        fmt::format("; {} records, {} truncated, {} skipped with nothing to score",
                    with_commas(counts.records), with_commas(counts.truncated), with_commas(counts.unscored));
  }
  if (counts.bad > 0) text += fmt::format("; {} bad records skipped", with_commas(counts.bad));
  return text;
}

// Lines on each source, with how often the whole run would pass over it.
void describe_sources(const Config& config, const TextDataset& train, std::vector<std::string>& lines) {
  const auto drawn = static_cast<double>(RunLength(config, train.size()).samples_trained());
  for (size_t i = 0; i < train.counts().size(); ++i) {
    const SampleCounts& counts = train.counts()[i];
    std::string line =
        fmt::format("{}: {}", config.data.train[i].path, describe(counts, config.data.isolate_documents));
    if (train.counts().size() > 1) line += fmt::format("; {:.3g}% of the mixture", 100 * train.share(i));
    if ((config.trainer.max_steps || config.trainer.max_epochs) && counts.samples > 0) {
      line += fmt::format("; {:.2f} epochs", drawn * train.share(i) / static_cast<double>(counts.samples));
    }
    lines.push_back(std::move(line));
  }
}

}  // namespace

Task open_text_task(Config& config, const std::optional<StoredModel>& origin, Sets sets) {
  TextFiles files = open_text_files(config, origin, sets);
  const DataSection& data = config.data;
  const std::optional<Tokenizer>& tokenizer = files.tokenizer;
  Task task{.model = resolve_model(config, origin ? &origin->spec : nullptr,
                                   tokenizer ? std::optional(tokenizer->size()) : std::nullopt),
            .build_model = build_language_model,
            .sample_length = data.seq_length,
            .isolate_documents = data.isolate_documents,
            .tokenizer = files.tokenizer_name,
            .companions = std::move(files.companions)};
  SampleShape shape{data.seq_length, task.model.vocab_size, data.pack, data.isolate_documents,
                    data.delimiter_id};
  if (!shape.delimiter && tokenizer) shape.delimiter = tokenizer->end_token();

  const std::vector<OpenSource> none;
  auto train = std::make_unique<TextDataset>(
      sets == Sets::kAll ? files.train : none, FilePart{data.val_fraction}, shape,
      data.shuffle ? std::optional<uint64_t>(config.run.seed) : std::nullopt);
  task.summary = {fmt::format("{} samples of {} tokens", with_commas(train->size()), data.seq_length)};
  if (sets == Sets::kAll) {
    check_has_samples(config, "data.train", "set train", total_of(*train));
    for (size_t i = 0; i < data.train.size(); ++i) {
      if (data.train[i].weight > 0)
        check_has_samples(config, "data.train", data.train[i].path, train->counts()[i]);
    }
    train->check_ids(kTokensCheckedAtStart);
    describe_sources(config, *train, task.summary);
  }
  task.train = std::move(train);
  if (files.tokenizer_fingerprint) task.fingerprints.push_back(*files.tokenizer_fingerprint);
  for (const OpenSource& source : files.train) {
    task.fingerprints.insert(task.fingerprints.end(), source.fingerprints.begin(), source.fingerprints.end());
  }

  const auto add_validation = [&](const char* key, const std::string& name,
                                  const std::vector<OpenSource>& sources, FilePart part) {
    auto samples = std::make_unique<TextDataset>(sources, part, shape);
    const SampleCounts counts = total_of(*samples);
    check_has_samples(config, key, "set " + name, counts);
    samples->check_ids(kTokensCheckedAtStart);
    task.summary.front() += fmt::format("; {} in {}", with_commas(counts.samples), name);
    if (counts.records > 0 || counts.bad > 0)
      task.summary.push_back(fmt::format("set {}: {}", name, describe(counts, data.isolate_documents)));
    task.validation.push_back({name, std::move(samples)});
  };
  if (data.val_fraction > 0)
    add_validation("data.val_fraction", "val", files.train, {data.val_fraction, true});
  for (const TextFiles::Set& set : files.validation) add_validation("data.val", set.name, set.sources, {});
  return task;
}

}  // namespace trainer
