#include "trainer/speech/corpus.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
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

// Rounds down as NeMo does, but lets no error of floating point cost a sample.
int64_t samples_in(double seconds, const FeatureOptions& features) {
  return static_cast<int64_t>(seconds * static_cast<double>(features.sample_rate) + 1e-4);
}

// Returns the part of a file of `length` samples that a manifest's offset and duration choose.
AudioPart choose_part(const Utterance& utterance, int64_t length, const FeatureOptions& features) {
  const int64_t first = samples_in(utterance.offset_seconds.value_or(0), features);
  const int64_t end =
      utterance.duration_seconds ? first + samples_in(*utterance.duration_seconds, features) : length;
  const int64_t slack = samples_in(kDurationSlackSeconds, features);
  // Without an offset, a duration usually describes the whole file, and is rounded.
  if (!utterance.offset_seconds && end >= length - slack) return {0, length};
  if (first >= length || end > length + slack) {
    throw InputError(
        fmt::format("{} is {:.6g} s long, but the offset and the duration reach {:.6g} s; correct them",
                    utterance.audio, features.seconds_in(length), features.seconds_in(std::max(first, end))));
  }
  return {first, std::min(end, length) - first};
}

// Gives the utterance its part and its length.
void measure(const CorpusCheck& check, Utterance& utterance) {
  const FeatureOptions& features = check.format.features;
  if (utterance.offset_seconds || utterance.duration_seconds)
    utterance.part =
        choose_part(utterance, count_audio_samples(utterance.audio, features.sample_rate), features);
  if (check.decodes) {
    utterance.audio_samples = std::ssize(read_audio(utterance.audio, features.sample_rate, utterance.part));
  } else {
    utterance.audio_samples = utterance.part.count
                                  ? *utterance.part.count
                                  : count_audio_samples(utterance.audio, features.sample_rate);
  }
}

void check_one(const CorpusCheck& check, Utterance& utterance) {
  const FeatureOptions& features = check.format.features;
  utterance.target = check.format.alphabet.encode(check.lexicon.spell(utterance.transcript));
  // What is wrong with any other path is for the decoder to say.
  if (std::error_code error; std::filesystem::is_regular_file(utterance.audio, error))
    utterance.file = std::make_shared<const DataFile>(utterance.audio);
  measure(check, utterance);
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
