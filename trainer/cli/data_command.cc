#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "comm/launch/launcher.h"
#include "core/json/escape.h"
#include "trainer/cli/command.h"
#include "trainer/cli/show_sample.h"
#include "trainer/config/parse.h"
#include "trainer/config/yaml.h"
#include "trainer/data/text_dataset.h"
#include "trainer/metrics/console.h"
#include "trainer/run/data_view.h"
#include "trainer/speech/speech_dataset.h"
#include "trainer/tasks/text_files.h"

namespace trainer {
namespace {

// Token files may come with a model whose tokenizer we cannot read.
std::optional<Tokenizer> tokenizer_of(const Task& task) {
  try {
    if (task.tokenizer) return Tokenizer::open(*task.tokenizer, task.companions, "");
  } catch (const InputError& error) {
    warn(fmt::format("showing ids, not text: {}", error.what()));
  }
  return std::nullopt;
}

std::string json_fields(const TextSample& sample, const std::optional<Tokenizer>& tokenizer) {
  return fmt::format(R"(,"ids":[{}],"mask":[{}],"document_starts":[{}],"text":{})",
                     fmt::join(sample.ids, ","), fmt::join(sample.scored, ","), fmt::join(sample.starts, ","),
                     tokenizer ? json_string(tokenizer->decode(sample.ids)) : "null");
}

std::string utterance_lines(const SpeechDataset& dataset, int64_t sample) {
  const Utterance& utterance = dataset.utterance(sample);
  const SpeechFormat& format = dataset.setup().format;
  std::string tokens;
  for (const int32_t id : utterance.target) tokens += " " + format.alphabet.tokens().at(id);
  return fmt::format("  audio    {}, {:.3f} s, {} frames\n  text     {}\n  tokens  {}", utterance.audio,
                     format.features.seconds_in(utterance.audio_samples), dataset.frames_of(sample),
                     json_string(utterance.transcript), tokens);
}

// Each field has a comma before it. The features are those before SpecAugment.
std::string utterance_json_fields(const SpeechDataset& dataset, int64_t sample) {
  const Utterance& utterance = dataset.utterance(sample);
  const FeatureOptions& options = dataset.setup().format.features;
  const FeatureStore::Features features = dataset.setup().store->get(std::array{&utterance}).front();
  std::vector<std::span<const float>> frames(dataset.frames_of(sample));
  for (size_t i = 0; i < frames.size(); ++i) {
    frames[i] = std::span(*features).subspan(i * options.mel_bins, options.mel_bins);
  }
  return fmt::format(R"(,"id":{},"audio":{},"seconds":{},"ids":[{}],"text":{},"features":{})",
                     json_string(utterance.id), json_string(utterance.audio),
                     options.seconds_in(utterance.audio_samples), fmt::join(utterance.target, ","),
                     json_string(utterance.transcript), frames);
}

struct DataCommand final : Command {
  std::string config;
  std::vector<std::string> overrides;
  std::optional<int64_t> step;
  std::optional<int64_t> position;
  bool json = false;

  Usage usage() override {
    Usage usage{"data", "Show a step's samples, decoded, with their loss masks.", "run.yaml --step 1200"};
    usage.config(config, overrides);
    usage.value("--step", step, types::maybe(types::integer(1)),
                "Counted from 1, as in metrics.jsonl; by default 1");
    usage.value("--position", position, types::maybe(types::integer(0, int64_t{1} << 60)),
                "Instead, the batch that starts at this data position");
    usage.flag("--json", json, "One JSON object for each sample, with its ids");
    return usage;
  }

  int run(const Arguments& /*arguments*/) override {
    if (step && position) throw InputError("--step and --position both name a batch; give one");
    DataView view(parse_config(load_layers(config, overrides), process_environment, /*trains=*/false));
    const auto [first, end] = position ? view.batch_at(*position) : view.step(step.value_or(1));
    view.go_to(first);
    if (view.model_name()) tell_progress("the model is " + *view.model_name());
    std::ranges::for_each(view.task().warnings, warn);
    if (!json) {
      std::ranges::for_each(view.task().summary, say);
      say(fmt::format("\n{}positions {} to {}", position ? "" : fmt::format("step {}: ", step.value_or(1)),
                      first, end - 1));
    }
    const std::optional<Tokenizer> tokenizer = tokenizer_of(view.task());
    for (int64_t place = first; place < end; ++place) show(*view.task().train, place, tokenizer);
    return 0;
  }

  void show(const Dataset& train, int64_t place, const std::optional<Tokenizer>& tokenizer) const {
    const int64_t number = train.sample_at(place);
    const auto* text = dynamic_cast<const TextDataset*>(&train);
    const auto* speech = dynamic_cast<const SpeechDataset*>(&train);
    TextSample sample;
    if (text != nullptr) text->read(number, sample);
    if (json) {
      say(fmt::format(
          R"({{"position":{},"source":{},"scored":{}{}}})", place, json_string(train.name_of(number)),
          train.scored_targets(number),
          speech != nullptr ? utterance_json_fields(*speech, number) : json_fields(sample, tokenizer)));
      return;
    }
    say(fmt::format("\nposition {}: {}; {} scored", place, train.name_of(number),
                    train.scored_targets(number)));
    if (speech != nullptr) {
      say(utterance_lines(*speech, number));
    } else {
      show_text(sample, tokenizer);
    }
  }
};

}  // namespace

std::unique_ptr<Command> data_command() { return std::make_unique<DataCommand>(); }

}  // namespace trainer
