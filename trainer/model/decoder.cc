#include "trainer/model/decoder.h"

#include <algorithm>
#include <cmath>

#include "trainer/data/text_batch.h"
#include "trainer/model/language_model.h"
#include "trainer/model/text_input.h"

namespace trainer {
namespace {

// A prompt goes through the blocks in pieces of this many tokens.
constexpr int64_t kMostRows = 128;
constexpr int64_t kStagingElements = 4 * kMebibyte;

BatchGeometry geometry_for(int64_t rows) {
  return {.global_size = 1, .micro_size = 1, .payload_bytes = layout_bytes<TextBatch>(int64_t{1}, rows)};
}

int64_t padded_vocab_size(const Model& model) {
  return round_up(model.table.parameters().front().shape[0], kVocabularyMultiple);
}

}  // namespace

Decoder::Memory::Memory(Arena& arena, const Device& device, const Model& model, const Options& options) {
  const int64_t rows = model.limits.max_rows;
  for (const int64_t size : model.table.segment_sizes())
    weights.segments.push_back(arena.take(options.precision, size));
  BlockNeeds most;
  for (const auto& block : model.blocks) {
    const BlockNeeds needs = block->needs();
    caches.push_back(arena.take_bytes(needs.cache_bytes_per_token * options.capacity));
    most.saved_bytes = std::max(most.saved_bytes, needs.saved_bytes);
    most.scratch_bytes = std::max(most.scratch_bytes, needs.scratch_bytes);
  }
  micro_batch = arena.take_bytes(geometry_for(rows).micro_batch_bytes());
  for (Tensor& boundary : boundaries) boundary = arena.take(options.precision, rows, model.width);
  saved = arena.take_bytes(most.saved_bytes);
  scratch = arena.take_bytes(most.scratch_bytes);
  logits = arena.take(options.precision, options.every_logit ? rows : 1, padded_vocab_size(model));
  workspace = arena.take_bytes(device.workspace_bytes(model.limits));
}

Decoder::Decoder(Device& device, const ModelSpec& spec, const Weights& weights, const Options& options)
    : spec_(spec),
      options_(options),
      widest_(model_for(std::min(kMostRows, options.capacity))),
      single_(model_for(1)),
      buffer_(device.allocate(layout_bytes<Memory>(device, widest_, options), MemoryKind::kDevice)),
      memory_(lay_out<Memory>(buffer_.bytes(), device, widest_, options)),
      stream_(device.create_stream(StreamRole::kCompute)),
      kernels_(device.create_kernels(*stream_, memory_.workspace, widest_.limits)) {
  load(weights);
}

// Blocks keep no state, so one model's weights and cache serve the blocks built for any number of rows.
Model Decoder::model_for(int64_t rows) const {
  Model model = build_language_model(spec_, {.precision = options_.precision, .seq_length = rows});
  model.limits.attention.length = options_.capacity;
  model.limits.plainly_causal = false;
  return model;
}

void Decoder::load(const Weights& weights) {
  for (const Tensor& segment : memory_.weights.segments) stream_->zero(segment);
  std::vector<float> values;
  std::vector<uint8_t> rounded;
  for (const Parameter& parameter : widest_.table.parameters()) {
    for (int64_t first = 0; first < parameter.size(); first += kStagingElements) {
      const Tensor part = memory_.weights[parameter.storage].slice(
          first, std::min(kStagingElements, parameter.size() - first));
      values.resize(part.size());
      rounded.resize(part.bytes());
      weights(parameter, first, values);
      convert(values.data(), DType::kF32, rounded.data(), part.dtype, part.size());
      stream_->copy(host_tensor(rounded.data(), part.bytes()), part);
      stream_->synchronize();
    }
  }
}

std::vector<float> Decoder::feed(std::span<const int32_t> tokens) {
  ensure(!tokens.empty() && size_ + std::ssize(tokens) <= options_.capacity, "tokens do not fit the cache");
  std::vector<float> values;
  while (!tokens.empty()) {
    const auto piece = tokens.first(std::min(widest_.limits.max_rows, std::ssize(tokens)));
    const Tensor logits = piece.size() == 1 ? run(single_, piece) : run(model_for(std::ssize(piece)), piece);
    tokens = tokens.subspan(piece.size());
    if (options_.every_logit || tokens.empty()) append_logits(logits, values);
  }
  return values;
}

Tensor Decoder::run(const Model& model, std::span<const int32_t> tokens) {
  const int64_t rows = std::ssize(tokens);
  const auto batch = lay_out<MicroBatch>(memory_.micro_batch, geometry_for(rows));
  stream_->copy(host_tensor(tokens.data(), rows), lay_out<TextBatch>(batch.payload, int64_t{1}, rows).tokens);
  const Tensor logits = memory_.logits.slice_rows(0, options_.every_logit ? rows : 1);
  const SegmentViews no_gradients;
  for (size_t block = 0; block < model.blocks.size(); ++block) {
    model.blocks[block]->forward({.kernels = *kernels_,
                                  .training = false,
                                  .batch = batch,
                                  .weights = memory_.weights,
                                  .gradients = no_gradients,
                                  .input = memory_.boundaries[block % 2].slice_rows(0, rows),
                                  .output = memory_.boundaries[1 - block % 2].slice_rows(0, rows),
                                  .saved = memory_.saved,
                                  .scratch = memory_.scratch,
                                  .cache = memory_.caches[block],
                                  .past = size_,
                                  .logits = logits});
  }
  size_ += rows;
  return logits;
}

void Decoder::append_logits(const Tensor& logits, std::vector<float>& values) {
  std::vector<uint8_t> bytes(logits.bytes());
  stream_->copy(logits, host_tensor(bytes.data(), logits.bytes()));
  stream_->synchronize();
  const auto cap = static_cast<float>(spec_.logit_softcap);
  for (int64_t row = 0; row < logits.rows; ++row) {
    values.resize(values.size() + spec_.vocab_size);
    const std::span added = std::span(values).last(spec_.vocab_size);
    convert(&bytes[row * logits.cols * size_of(logits.dtype)], logits.dtype, added.data(), DType::kF32,
            spec_.vocab_size);
    if (cap == 0) continue;
    for (float& logit : added) logit = cap * std::tanh(logit / cap);
  }
}

}  // namespace trainer
