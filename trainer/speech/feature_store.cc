#include "trainer/speech/feature_store.h"

#include <fmt/format.h>

#include "core/error.h"
#include "trainer/speech/audio.h"
#include "trainer/speech/parallel_for.h"

namespace trainer {

// Every epoch reads everything once, so nothing would be gained by evicting.
std::vector<FeatureStore::Features> FeatureStore::get(std::span<const Utterance* const> utterances) {
  const std::scoped_lock lock(mutex_);
  std::vector<Features> features(utterances.size());
  std::vector<size_t> missing;
  for (size_t i = 0; i < utterances.size(); ++i) {
    if (const auto found = kept_.find({utterances[i]->audio, utterances[i]->part}); found != kept_.end()) {
      features[i] = found->second;
    } else {
      missing.push_back(i);
    }
  }
  parallel_for(threads_, std::ssize(missing),
               [&](int64_t job) { features[missing[job]] = compute(*utterances[missing[job]]); });
  for (const size_t i : missing) {
    const auto bytes = static_cast<int64_t>(features[i]->size() * sizeof(float));
    const Key key{utterances[i]->audio, utterances[i]->part};
    if (bytes <= room_ && kept_.emplace(key, features[i]).second) room_ -= bytes;
  }
  return features;
}

FeatureStore::Features FeatureStore::compute(const Utterance& utterance) const {
  try {
    // The first check names the cause, where decoding would fail; the second covers the time of the read.
    if (utterance.file) utterance.file->check();
    const std::vector<float> audio = read_audio(utterance.audio, options_.sample_rate, utterance.part);
    if (utterance.file) utterance.file->check();
    if (std::ssize(audio) != utterance.audio_samples) {
      throw InputError(fmt::format("{} has changed since the start; put it back", utterance.audio));
    }
    return std::make_shared<const std::vector<float>>(featurizer_.features_of(audio));
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", utterance.name(), error.what()));
  }
}

}  // namespace trainer
