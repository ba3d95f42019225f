#include "trainer/speech/corpus.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <filesystem>
#include <set>

#include "core/error.h"
#include "core/hash.h"
#include "trainer/speech/audio.h"
#include "trainer/speech/parallel_for.h"

namespace trainer {
namespace {

// A blank must stand between two equal tokens.
int64_t rows_needed(std::span<const int32_t> target) {
  int64_t rows = std::ssize(target);
  for (size_t i = 1; i < target.size(); ++i) rows += target[i] == target[i - 1] ? 1 : 0;
  return rows;
}

void check_one(const CorpusCheck& check, Utterance& utterance) {
  const FeatureOptions& features = check.format.features;
  utterance.target = check.format.alphabet.encode(check.lexicon.spell(utterance.transcript));
  // What is wrong with any other path is for the decoder to say.
  if (std::error_code error; std::filesystem::is_regular_file(utterance.audio, error))
    utterance.file = std::make_shared<const DataFile>(utterance.audio);
  utterance.audio_samples = check.decodes ? std::ssize(read_audio(utterance.audio, features.sample_rate))
                                          : count_audio_samples(utterance.audio, features.sample_rate);
  const double seconds = features.seconds_in(utterance.audio_samples);
  const int64_t rows = ceil_div(features.frames_in(utterance.audio_samples), check.conv_stride);
  if (rows == 0) {
    throw InputError(fmt::format("{} is {:.3g} ms long, less than one frame of {} ms; replace it",
                                 utterance.audio, 1000 * seconds, features.frame_ms));
  }
  if (check.max_seconds && seconds > *check.max_seconds) {
    throw InputError(fmt::format("{} is {:.4g} s long, over speech.max_seconds, {}; cut it into parts",
                                 utterance.audio, seconds, *check.max_seconds));
  }
  if (const int64_t needed = rows_needed(utterance.target); needed > rows) {
    throw InputError(
        fmt::format("the transcript is too long for its audio: its {} tokens need {} frames, and {:.4g} s "
                    "give {}; correct it, or lower speech.conv_stride",
                    utterance.target.size(), needed, seconds, rows));
  }
}

}  // namespace

void CorpusCheck::run(std::span<Utterance> utterances) const {
  parallel_for(threads, std::ssize(utterances), [&](int64_t index) {
    Utterance& utterance = utterances[index];
    try {
      if (utterance.fault.empty()) check_one(*this, utterance);
    } catch (const InputError& error) {
      utterance.fault = error.what();
    }
  });
}

std::vector<std::string> tokens_in(std::span<const Utterance> utterances, const Lexicon& lexicon) {
  std::set<std::string_view> tokens;
  for (const Utterance& utterance : utterances) {
    if (!utterance.fault.empty()) continue;
    for (const std::string_view token : lexicon.spell(utterance.transcript)) tokens.insert(token);
  }
  return {tokens.begin(), tokens.end()};
}

Fingerprint fingerprint_of(const std::string& path, std::span<const Utterance> utterances) {
  Fingerprint fingerprint{.path = path};
  uint64_t hash = 0;
  for (const Utterance& utterance : utterances) {
    if (!utterance.fault.empty()) continue;
    fingerprint.tokens += std::ssize(utterance.target);
    hash = hash_of(fmt::format("{} {} {} {}", utterance.id, utterance.audio_samples, utterance.transcript,
                               fmt::join(utterance.target, ",")),
                   hash);
  }
  fingerprint.digest = hash_text(hash);
  return fingerprint;
}

}  // namespace trainer
