// Gives the features of utterances, and keeps as many as its budget allows. Any thread may call it.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "trainer/speech/log_mel.h"
#include "trainer/speech/sample_list.h"

namespace trainer {

class FeatureStore {
 public:
  using Features = std::shared_ptr<const std::vector<float>>;

  FeatureStore(const FeatureOptions& options, int64_t threads, int64_t budget_bytes)
      : options_(options), featurizer_(options), threads_(threads), room_(budget_bytes) {}

  // Features that are not cached are computed in parallel.
  std::vector<Features> get(std::span<const Utterance* const> utterances);

 private:
  using Key = std::pair<std::string, AudioPart>;  // Many utterances may be parts of one file.

  Features compute(const Utterance& utterance) const;

  FeatureOptions options_;
  Featurizer featurizer_;
  int64_t threads_;
  std::mutex mutex_;  // The mutex guards `room_` and `kept_`.
  int64_t room_;
  std::map<Key, Features> kept_;
};

}  // namespace trainer
