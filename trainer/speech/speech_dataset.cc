#include "trainer/speech/speech_dataset.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/hash.h"
#include "core/text.h"

namespace trainer {
namespace {

enum MetricIndex : uint8_t { kWordErrors, kTokenErrors, kAudioSeconds };

template <typename Sequence>
void count_errors(const Sequence& recognized, const Sequence& reference, Metric& metric) {
  metric.amount += static_cast<double>(edit_distance(recognized, reference));
  metric.basis += static_cast<double>(reference.size());
}

}  // namespace

void SpeechSetup::cover(std::span<const Utterance> utterances) {
  bounds.mel_bins = format.features.mel_bins;
  for (const Utterance& utterance : utterances) {
    bounds.frames = std::max(bounds.frames, format.features.frames_in(utterance.audio_samples));
    bounds.labels = std::max(bounds.labels, std::ssize(utterance.target));
  }
}

void sort_by_length(std::vector<Utterance>& utterances) {
  std::ranges::stable_sort(utterances, std::greater{}, &Utterance::audio_samples);
}

bool is_metered(const std::string& id, double percent) {
  return static_cast<double>(hash_of(id) >> 11) * 0x1p-53 < percent / 100;
}

SpeechDataset::SpeechDataset(std::vector<Utterance> utterances, SpeechSetup setup, int64_t batch_size,
                             std::optional<uint64_t> seed, double metered_percent)
    : utterances_(std::move(utterances)),
      setup_(std::move(setup)),
      order_{std::ssize(utterances_), batch_size, seed},
      metered_percent_(metered_percent) {
  watch_.add(setup_.lists);
  for (const Utterance& utterance : utterances_) {
    if (utterance.file) watch_.add({utterance.file});
  }
}

int64_t SpeechDataset::frames_of(int64_t sample) const {
  return setup_.format.features.frames_in(utterances_.at(sample).audio_samples);
}

int64_t SpeechDataset::batch_length(std::span<const int64_t> samples) const {
  int64_t frames = 1;
  for (const int64_t sample : samples) frames = std::max(frames, frames_of(sample));
  return bucket_length(ceil_div(frames, setup_.conv_stride));
}

int64_t SpeechDataset::payload_bytes(int64_t micro_batch_size) const {
  return layout_bytes<SpeechBatch>(micro_batch_size, setup_.bounds);
}

float SpeechDataset::weight(int64_t rows, int64_t labels) const {
  if (setup_.norm == CtcNorm::kNone) return 1;
  const auto divisor =
      static_cast<float>(std::max<int64_t>(setup_.norm == CtcNorm::kInput ? rows : labels, 1));
  return 1 / (setup_.norm_root ? std::sqrt(divisor) : divisor);
}

void SpeechDataset::pack(std::span<const int64_t> samples, int64_t micro_batch_size,
                         const Tensor& payload) const {
  std::vector<const Utterance*> chosen(samples.size());
  std::ranges::transform(samples, chosen.begin(), [&](int64_t sample) { return &utterances_.at(sample); });
  const std::vector<FeatureStore::Features> features = setup_.store->get(chosen);

  const auto batch = lay_out<SpeechBatch>(payload, micro_batch_size, setup_.bounds);
  auto* starts = batch.frame_starts.as<int32_t>();
  starts[0] = 0;
  for (int64_t row = 0; row < micro_batch_size; ++row) {
    const bool filler = row >= std::ssize(samples);
    const int64_t frames = filler ? 0 : frames_of(samples[row]);
    const int64_t rows = ceil_div(frames, setup_.conv_stride);
    const int64_t labels = filler ? 0 : std::ssize(chosen[row]->target);
    batch.samples.as<int64_t>()[row] = filler ? SpeechBatch::kFiller : samples[row];
    batch.lengths.as<int32_t>()[row] = static_cast<int32_t>(rows);
    batch.target_lengths.as<int32_t>()[row] = static_cast<int32_t>(labels);
    batch.weights.as<float>()[row] = weight(rows, labels);
    starts[row + 1] = starts[row] + static_cast<int32_t>(frames);
    if (filler) continue;
    std::ranges::copy(chosen[row]->target, batch.targets.slice_rows(row, 1).as<int32_t>());
    ensure(std::ssize(*features[row]) == frames * batch.features.cols, "one audio file has two lengths");
    std::ranges::copy(*features[row], batch.features.slice_rows(starts[row], frames).as<float>());
  }
}

TaskMetrics SpeechDataset::blank_metrics() const {
  return {{{"wer", "reference_words"}, {"ter", "reference_tokens"}, {"audio_seconds_per_second"}}};
}

std::vector<int32_t> SpeechDataset::recognized(const MicroResult& micro, int64_t row) const {
  const Tensor path = lay_out<SpeechResults>(micro.results, micro.size, micro.length).path.slice_rows(row, 1);
  return setup_.format.alphabet.collapse({path.as<const int32_t>(), static_cast<size_t>(path.size())});
}

void SpeechDataset::count(const MicroResult& micro, TaskMetrics& totals) const {
  const auto* samples = lay_out<SpeechBatch>(micro.payload, micro.size, setup_.bounds).samples.as<int64_t>();
  const auto* losses = lay_out<SpeechResults>(micro.results, micro.size, micro.length).losses.as<float>();
  const Alphabet& alphabet = setup_.format.alphabet;
  for (int64_t row = 0; row < micro.size && samples[row] != SpeechBatch::kFiller; ++row) {
    const Utterance& said = utterances_.at(samples[row]);
    if (!std::isfinite(losses[row])) totals.bad_samples.push_back(samples[row]);
    totals.metrics[kAudioSeconds].amount += setup_.format.features.seconds_in(said.audio_samples);
    if (!is_metered(said.id, metered_percent_)) continue;
    const std::vector<int32_t> heard = recognized(micro, row);
    count_errors(alphabet.words(heard), alphabet.words(said.target), totals.metrics[kWordErrors]);
    count_errors(alphabet.trim(heard), alphabet.trim(said.target), totals.metrics[kTokenErrors]);
  }
}

}  // namespace trainer
