#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "comm/launch/launcher.h"
#include "trainer/cli/commands.h"
#include "trainer/cli/speech_view.h"
#include "trainer/config/parse.h"
#include "trainer/config/yaml.h"
#include "trainer/data/text_dataset.h"
#include "trainer/metrics/console.h"
#include "trainer/run/data_view.h"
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

// One line for each stretch of tokens that are scored, or not.
void show_text(const TextSample& sample, const std::optional<Tokenizer>& tokenizer) {
  std::optional<StreamDecoder> decoder;
  if (tokenizer) decoder.emplace(*tokenizer);
  const auto starts_document = [&](size_t place) {
    return std::ranges::binary_search(sample.starts, static_cast<int32_t>(place));
  };
  for (size_t first = 0, end = 1; first < sample.ids.size(); first = end++) {
    while (end < sample.ids.size() && sample.scored[end] == sample.scored[first] && !starts_document(end))
      ++end;
    const auto ids = std::span(sample.ids).subspan(first, end - first);
    std::string text;
    if (decoder) {
      for (const int32_t id : ids) text += decoder->push(id);
      if (end == sample.ids.size()) text += decoder->finish();
    }
    if (starts_document(first)) say("  next document");
    say(fmt::format("  {:<9}{}", sample.scored[first] != 0 ? "scored" : "unscored",
                    decoder ? json_string(text) : fmt::format("{}", fmt::join(ids, " "))));
  }
}

std::string json_fields(const TextSample& sample, const std::optional<Tokenizer>& tokenizer) {
  return fmt::format(R"(,"ids":[{}],"mask":[{}],"document_starts":[{}],"text":{})",
                     fmt::join(sample.ids, ","), fmt::join(sample.scored, ","), fmt::join(sample.starts, ","),
                     tokenizer ? json_string(tokenizer->decode(sample.ids)) : "null");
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
    } else {
      say(fmt::format("\nposition {}: {}; {} scored", place, train.name_of(number),
                      train.scored_targets(number)));
      speech != nullptr ? say(utterance_lines(*speech, number)) : show_text(sample, tokenizer);
    }
  }
};

}  // namespace

std::unique_ptr<Command> data_command() { return std::make_unique<DataCommand>(); }

}  // namespace trainer
