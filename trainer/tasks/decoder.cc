#include "trainer/tasks/decoder.h"

#include <algorithm>
#include <cmath>

#include "trainer/data/text_batch.h"
#include "trainer/model/language_model.h"

namespace trainer {
namespace {

// A prompt goes through the model this many tokens at a time.
constexpr int64_t kMostRows = 128;

// Takes no loss, and hands the host the logits ([1 or N, padded V]) of the last token or of every token.
class NextTokenLogits final : public Objective {
 public:
  explicit NextTokenLogits(const Decoder::Options& options) : options_(options) {}

  BlockNeeds needs(const BatchShape& shape, int64_t columns) const override {
    return {.result_bytes = rows(shape) * columns * size_of(options_.precision)};
  }
  void forward(const BlockCall& call, const Logits& logits) const override {
    logits.write_last(Arena(call.results).take(options_.precision, rows(call.shape), logits.columns()));
  }
  void backward(const BlockCall& /*call*/, const Logits& /*logits*/) const override {
    ensure(false, "decoding has no backward pass");
  }

 private:
  int64_t rows(const BatchShape& shape) const { return options_.every_logit ? shape.rows() : 1; }

  Decoder::Options options_;
};

}  // namespace

Decoder::Decoder(Device& device, const ModelSpec& spec, const TensorSource& weights, const Options& options)
    : spec_(spec),
      options_(options),
      model_(build_language_model_for(
          [&](Model& /*model*/) { return std::make_unique<NextTokenLogits>(options); }, spec,
          {.precision = options.precision,
           .seq_length = std::min(kMostRows, options.capacity),
           .is_frozen = freeze_everything,
           .cache_tokens = options.capacity})),
      geometry_{.global_size = 1,
                .micro_size = 1,
                .payload_bytes = layout_bytes<TextBatch>(int64_t{1}, model_.options().seq_length)},
      batch_(device.allocate(geometry_.max_bytes(), MemoryKind::kPinnedHost)),
      engine_(device, device, alone_, model_, {.geometry = geometry_}) {
  engine_.state().load(kWeights, weights);
}

std::vector<float> Decoder::feed(std::span<const int32_t> tokens) {
  ensure(!tokens.empty() && size_ + std::ssize(tokens) <= options_.capacity, "tokens do not fit the cache");
  const Tensor payload = MicroBatch::at(batch_.bytes(), 0, geometry_).payload;
  std::vector<float> values;
  while (!tokens.empty()) {
    const int64_t count = std::min(model_.options().seq_length, std::ssize(tokens));
    std::copy_n(tokens.begin(), count, lay_out<TextBatch>(payload, int64_t{1}, count).tokens.as<int32_t>());
    const Batch batch{.bytes = batch_.bytes(), .micro_batches = 1, .shapes = {{1, count}}, .past = size_};
    engine_.decode(batch);
    size_ += count;
    tokens = tokens.subspan(count);
    if (options_.every_logit || tokens.empty()) append_logits(engine_.results(batch).front(), values);
  }
  return values;
}

void Decoder::append_logits(const MicroResult& result, std::vector<float>& values) const {
  const Tensor logits = Arena(result.results)
                            .take(options_.precision, options_.every_logit ? result.length : 1,
                                  round_up(spec_.vocab_size, model_.options().vocabulary_multiple));
  const auto cap = static_cast<float>(spec_.logit_softcap);
  for (int64_t row = 0; row < logits.rows; ++row) {
    values.resize(values.size() + spec_.vocab_size);
    const std::span added = std::span(values).last(spec_.vocab_size);
    convert(logits.slice_rows(row, 1).data, logits.dtype, added.data(), DType::kF32, spec_.vocab_size);
    if (cap == 0) continue;
    for (float& logit : added) logit = cap * std::tanh(logit / cap);
  }
}

}  // namespace trainer
