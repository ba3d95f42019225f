// Presents checked utterances as a dataset. Each counts as one target, so the loss is a mean over utterances.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "trainer/data/dataset.h"
#include "trainer/speech/feature_store.h"
#include "trainer/speech/length_order.h"
#include "trainer/speech/speech_batch.h"
#include "trainer/speech/speech_format.h"

namespace trainer {

// An utterance's loss is divided by nothing, by its frames after the stride, or by its tokens.
enum class CtcNorm : uint8_t { kNone, kInput, kTarget };

// Holds what the training and validation sets of a run have in common.
struct SpeechSetup {
  SpeechFormat format;
  int64_t conv_stride = 1;
  CtcNorm norm = CtcNorm::kNone;
  bool norm_root = false;  // If this is set, the loss is divided by the square root of the count.
  SpeechBounds bounds;
  std::shared_ptr<FeatureStore> store;
  DataFiles lists;

  // Widens the bounds until these utterances fit.
  void cover(std::span<const Utterance> utterances);
  // Returns the greatest length that a batch can have.
  int64_t length() const { return bucket_length(ceil_div(bounds.frames, conv_stride)); }
};

// Sorts stably, from the longest to the shortest.
void sort_by_length(std::vector<Utterance>& utterances);

// Returns whether an utterance is among the `percent` whose errors are counted. Only its id decides.
bool is_metered(const std::string& id, double percent);

class SpeechDataset final : public Dataset {
 public:
  // Batches are grouped by length if the utterances are sorted.
  SpeechDataset(std::vector<Utterance> utterances, SpeechSetup setup, int64_t batch_size,
                std::optional<uint64_t> seed, double metered_percent = 100);

  int64_t size() const override { return order_.size; }
  int64_t sample_at(int64_t position) const override { return order_.rank_at(position); }
  void follow(const Epochs& epochs) override { order_.runs_on = !epochs.taken; }
  void check_files() const override { watch_.check_some(); }
  std::string name_of(int64_t sample) const override { return utterances_.at(sample).name(); }
  int64_t scored_targets(int64_t /*sample*/) const override { return 1; }
  int64_t batch_length(std::span<const int64_t> samples) const override;
  int64_t payload_bytes(int64_t micro_batch_size) const override;
  void pack(std::span<const int64_t> samples, int64_t micro_batch_size, const Tensor& payload) const override;
  TaskMetrics blank_metrics() const override;
  void count(const MicroResult& micro, TaskMetrics& totals) const override;

  const SpeechSetup& setup() const { return setup_; }
  const Utterance& utterance(int64_t sample) const { return utterances_.at(sample); }
  int64_t frames_of(int64_t sample) const;
  // Returns the greedy transcript of one sample of a micro-batch.
  std::vector<int32_t> recognized(const MicroResult& micro, int64_t row) const;

 private:
  float weight(int64_t rows, int64_t labels) const;

  std::vector<Utterance> utterances_;
  SpeechSetup setup_;
  LengthOrder order_;
  double metered_percent_;
  FileWatch watch_;
};

}  // namespace trainer
