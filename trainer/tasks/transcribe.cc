#include "trainer/tasks/transcribe.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

#include "trainer/data/batch_loader.h"
#include "trainer/engine/engine.h"
#include "trainer/speech/corpus.h"
#include "trainer/speech/speech_model.h"
#include "trainer/tasks/text_files.h"

namespace trainer {

Transcriber::Transcriber(const StoredModel& model, const std::string& source,
                         const std::vector<std::string>& files)
    : model_(model) {
  SpeechSetup setup{.format = SpeechFormat::of(model.spec, model.companions, source),
                    .conv_stride = model.spec.front_end.stride};
  setup.store = std::make_shared<FeatureStore>(setup.format.features, /*threads=*/1, /*budget_bytes=*/0);
  std::vector<Utterance> utterances;
  utterances.reserve(files.size());
  for (const std::string& file : files) utterances.push_back({.id = file, .audio = file});
  const Lexicon lexicon(setup.format.alphabet.separator());
  CorpusCheck{.format = setup.format, .lexicon = lexicon, .threads = tokenizing_threads({})}.run(utterances);
  std::vector<std::string> faults;
  for (const Utterance& utterance : utterances) {
    if (!utterance.fault.empty()) faults.push_back(utterance.fault);
  }
  if (!faults.empty()) throw InputError(fmt::format("{}", fmt::join(faults, "\n  and ")));
  setup.cover(utterances);
  files_ = std::make_unique<SpeechDataset>(std::move(utterances), std::move(setup), 1, std::nullopt);
}

void Transcriber::run(Device& device, DType precision,
                      const std::function<void(const std::string&)>& show) const {
  const SpeechSetup& setup = files_->setup();
  const Model model = build_speech_model(
      model_.spec, {.precision = precision, .seq_length = setup.length(), .is_frozen = freeze_everything},
      setup.bounds);
  const BatchGeometry geometry{.global_size = 1, .micro_size = 1, .payload_bytes = files_->payload_bytes(1)};
  const Communicators alone;
  Engine engine(device, device, alone, model, {.geometry = geometry, .replay = false});
  engine.state().load(kWeights, model_.weights);
  BatchLoader loader(device, geometry);
  for (int64_t file = 0; file < files_->size(); ++file) {
    const Batch batch = loader.load({files_.get(), file, files_->size()});
    if (!std::isfinite(engine.evaluate(batch))) {
      throw Error(
          fmt::format("{}: the model's outputs are not finite in {}; try --precision fp32, or an earlier "
                      "checkpoint",
                      files_->name_of(file), name_of(precision)));
    }
    const std::vector<int32_t> heard = files_->recognized(engine.results(batch).front(), 0);
    show(fmt::format("{}", fmt::join(setup.format.alphabet.words(heard), " ")));
  }
}

}  // namespace trainer
