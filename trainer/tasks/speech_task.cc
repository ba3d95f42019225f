#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/hash.h"
#include "core/text.h"
#include "trainer/data/input_file.h"
#include "trainer/speech/corpus.h"
#include "trainer/speech/speech_model.h"
#include "trainer/tasks/model_settings.h"
#include "trainer/tasks/speech_settings.h"

namespace trainer {
namespace {

constexpr int64_t kFaultsShown = 10;
// A whole validation set is scored in one order, whatever the run's seed.
constexpr uint64_t kValidationSeed = 0;

struct Set {
  std::string name;
  const char* key;
  std::vector<Utterance> utterances;
};

// The lists that have been read.
struct Lists {
  DataFiles files;
  std::vector<std::string> notes;  // On those that were found below folders.
};

// Moves the tail of each list to `held_out`.
void read_lists(const Config& config, const std::vector<Source>& sources, double tail_share, Set& set,
                Set& held_out, Lists& lists) {
  for (const Source& source : sources) {
    if (source.format != TokenFormat::kDetect) {
      throw InputError(fmt::format("{}: speech reads only list files; leave its format out", source.path));
    }
    FoundFiles found =
        find_files({source.path, TokenFormat::kText}, {.extension = ".lst", .avoided = own_folders(config)});
    std::ranges::move(found.notes, std::back_inserter(lists.notes));
    for (const InputFile& file : found.files) {
      // With its digest known, a list may be touched. A pipe cannot change once it has been read.
      if (std::filesystem::is_regular_file(file.path))
        lists.files.emplace_back(std::make_shared<const DataFile>(file.path))->digest();
      std::vector<Utterance> list = read_list(file.path);
      // The margin keeps 0.1 * 30 from counting as more than 3.
      const auto tail =
          static_cast<int64_t>(std::ceil(tail_share * static_cast<double>(list.size()) * (1 - 1e-12)));
      std::move(list.begin(), list.end() - tail, std::back_inserter(set.utterances));
      std::move(list.end() - tail, list.end(), std::back_inserter(held_out.utterances));
    }
  }
}

// The training set comes first.
std::vector<Set> read_sets(const Config& config, Sets wanted, Lists& lists) {
  const DataSection& data = config.data;
  std::vector<Set> sets = {{"train", "data.train"}};
  Set held_out{"val", "data.val_fraction"};
  if (wanted == Sets::kAll || data.val_fraction > 0)
    read_lists(config, data.train, data.val_fraction, sets[0], held_out, lists);
  if (wanted != Sets::kAll) sets[0].utterances.clear();
  for (const NamedSources& named : data.val.value_or(std::vector<NamedSources>{})) {
    sets.push_back({named.name, "data.val"});
    read_lists(config, named.sources, 0, sets.back(), held_out, lists);
  }
  if (data.val_fraction > 0) sets.push_back(std::move(held_out));
  return sets;
}

// Returns their number, and a line for each of the first few.
std::pair<int64_t, std::vector<std::string>> list_faults(const std::vector<Set>& sets) {
  int64_t count = 0;
  std::vector<std::string> lines;
  for (const Set& set : sets) {
    for (const Utterance& utterance : set.utterances) {
      if (!utterance.fault.empty() && ++count <= kFaultsShown) {
        lines.push_back(fmt::format("{}: {}", utterance.name(), utterance.fault));
      }
    }
  }
  if (count > kFaultsShown) lines.push_back(fmt::format("and {} more", with_commas(count - kFaultsShown)));
  return {count, lines};
}

std::string describe(const Set& set, int64_t skipped, const FeatureOptions& features) {
  constexpr double kSlackMs = 100;
  double seconds = 0;
  int64_t mislabelled = 0;
  for (const Utterance& utterance : set.utterances) {
    const double own = features.seconds_in(utterance.audio_samples);
    seconds += own;
    if (std::abs(1000 * own - utterance.listed_ms) > kSlackMs) ++mislabelled;
  }
  std::string line = fmt::format("set {}: {} utterances, {:.1f} minutes of audio, the longest {:.2f} s",
                                 set.name, with_commas(std::ssize(set.utterances)), seconds / 60,
                                 features.seconds_in(set.utterances.front().audio_samples));
  if (mislabelled > 0) line += fmt::format("; {} not of their listed duration", with_commas(mislabelled));
  if (skipped > 0) line += fmt::format("; {} bad samples skipped", with_commas(skipped));
  return line;
}

// Leaves each set with its sound utterances, sorted. Returns lines for the console.
std::vector<std::string> drop_faults(const Config& config, std::vector<Set>& sets,
                                     const FeatureOptions& features) {
  const auto [count, faults] = list_faults(sets);
  std::string listing;
  for (const std::string& fault : faults) listing += "\n  " + fault;
  if (count > 0 && !config.data.skip_bad_records) {
    throw InputError(
        fmt::format("{} bad sample{}:{}\nTo go on without them, set data.skip_bad_records: true.",
                    with_commas(count), count > 1 ? "s" : "", listing));
  }
  std::vector<std::string> lines;
  for (Set& set : sets) {
    const auto skipped = static_cast<int64_t>(
        std::erase_if(set.utterances, [](const Utterance& utterance) { return !utterance.fault.empty(); }));
    if (set.utterances.empty()) {
      config.refuse(set.key, fmt::format("gives set {} no {}", set.name,
                                         skipped > 0 ? "sound sample:" + listing
                                                     : "sample; name a list that has some"));
    }
    sort_by_length(set.utterances);
    lines.push_back(describe(set, skipped, features));
  }
  for (const std::string& fault : faults) lines.push_back("skipped " + fault);
  return lines;
}

ModelSpec resolve_speech_model(Config& config, const std::optional<StoredModel>& origin,
                               const SpeechSettings& settings) {
  const int64_t classes = settings.setup.format.alphabet.classes();
  if (config.model.vocab_size.value_or(classes) != classes) {
    config.refuse("model.vocab_size", fmt::format("is {}, but the tokens and the blank are {}; leave it out",
                                                  *config.model.vocab_size, classes));
  }
  ModelSpec spec = resolve_model(config, origin ? &origin->spec : nullptr, classes);
  config.model.max_position_embeddings.reset();
  spec.front_end = settings.front_end;
  return spec;
}

}  // namespace

Task open_speech_task(Config& config, const std::optional<StoredModel>& origin, Sets wanted) {
  SpeechSettings settings = resolve_speech(config, origin);
  const SpeechSection& keys = config.speech;
  SpeechSetup& setup = settings.setup;
  SpeechFormat& format = setup.format;
  Lexicon lexicon(*keys.word_separator);
  if (keys.lexicon) lexicon.read(*keys.lexicon);
  Lists lists;
  std::vector<Set> sets = read_sets(config, wanted, lists);
  setup.lists = lists.files;
  if (!origin && !keys.tokens)
    format.alphabet = {tokens_in(sets[0].utterances, lexicon), *keys.word_separator};
  Task task{.model = resolve_speech_model(config, origin, settings)};

  const CorpusCheck check{format,           lexicon,         setup.conv_stride, keys.check_audio == "decode",
                          keys.max_seconds, settings.workers};
  for (Set& set : sets) check.run(set.utterances);
  task.companions[SpeechFormat::kFileName] = format.to_json();
  task.fingerprints = {fingerprint_of("the lists of data.train", sets[0].utterances),
                       {"the tokens", format.alphabet.blank(),
                        hash_text(hash_of(fmt::format("{}", fmt::join(format.alphabet.tokens(), " "))))}};
  if (wanted != Sets::kAll) sets.erase(sets.begin());
  task.summary = drop_faults(config, sets, format.features);
  task.summary.insert(
      task.summary.begin(),
      fmt::format("speech at {} Hz, {} mel bins, {} tokens and the blank", format.features.sample_rate,
                  format.features.mel_bins, format.alphabet.blank()));
  task.summary.insert(task.summary.end(), lists.notes.begin(), lists.notes.end());
  for (const Set& set : sets) setup.cover(set.utterances);

  task.sample_length = setup.length();
  task.build_model = [bounds = setup.bounds, augment = settings.augment](const ModelSpec& spec,
                                                                         const ModelOptions& options) {
    return build_speech_model(spec, options, bounds, augment);
  };
  const int64_t batch_size = config.trainer.global_batch_size;
  task.train = std::make_unique<SpeechDataset>(
      wanted == Sets::kAll ? std::move(sets[0].utterances) : std::vector<Utterance>{}, setup, batch_size,
      config.data.shuffle ? std::optional<uint64_t>(config.run.seed) : std::nullopt,
      *keys.train_eval_percent);
  for (Set& set : std::span(sets).subspan(wanted == Sets::kAll ? 1 : 0)) {
    task.validation.push_back({set.name, std::make_unique<SpeechDataset>(std::move(set.utterances), setup,
                                                                         batch_size, kValidationSeed)});
  }
  return task;
}

}  // namespace trainer
