#include "tests/trainer/rig.h"

#include <barrier>
#include <cmath>
#include <future>

#include "cpu/backend.h"
#include "cpu/stream.h"
#include "trainer/data/text_batch.h"
#include "trainer/model/language_model.h"

namespace trainer::test {
namespace {

constexpr int64_t kVocabSize = 19;

struct Meeting {
  std::barrier<> barrier;
  std::vector<Tensor> buffers;
};

class ThreadCommunicator final : public Communicator {
 public:
  ThreadCommunicator(Meeting& meeting, int rank, const RigOptions& options)
      : meeting_(meeting), rank_(rank), options_(options) {}

  int rank() const override { return rank_; }
  int size() const override { return options_.ranks; }
  void await(Event& event) override { event.synchronize(); }
  void all_reduce(const Tensor& buffer, Stream& stream) override {
    cpu::enqueue(stream, [this, buffer] {
      if (options_.before_reduction) options_.before_reduction(rank_);
      meeting_.buffers[rank_] = buffer;
      meeting_.barrier.arrive_and_wait();
      if (rank_ == 0) buffer.dtype == DType::kF32 ? sum<float>() : sum<double>();
      meeting_.barrier.arrive_and_wait();
    });
  }

 private:
  template <typename T>
  void sum() {
    for (int64_t i = 0; i < meeting_.buffers[0].size(); ++i) {
      T total = 0;
      for (const Tensor& buffer : meeting_.buffers) total += buffer.as<T>()[i];
      for (const Tensor& buffer : meeting_.buffers) buffer.as<T>()[i] = total;
    }
  }

  Meeting& meeting_;
  int rank_;
  const RigOptions& options_;
};

class HookedBlock final : public Block {
 public:
  HookedBlock(std::unique_ptr<Block> block, std::function<void(const BlockCall&)> hook)
      : block_(std::move(block)), hook_(std::move(hook)) {}

  BlockNeeds needs() const override { return block_->needs(); }
  void forward(const BlockCall& call) const override { block_->forward(call); }
  void backward(const BlockCall& call) const override {
    hook_(call);
    block_->backward(call);
  }

 private:
  std::unique_ptr<Block> block_;
  std::function<void(const BlockCall&)> hook_;
};

void run_rank(int rank, Meeting& meeting, const RigOptions& options,
              const std::function<void(const Rig&)>& body) {
  Model model = build_language_model({.num_layers = 2,
                                      .hidden_size = 16,
                                      .num_attention_heads = 2,
                                      .ffn_hidden_size = 24,
                                      .vocab_size = kVocabSize,
                                      .max_position_embeddings = kLength},
                                     {.precision = options.precision,
                                      .micro_batch_size = options.micro_size,
                                      .seq_length = kLength,
                                      .head_chunk_tokens = 12,
                                      .dropout = 0.1});
  for (size_t i = 0; options.before_backward && i < model.blocks.size(); ++i) {
    model.blocks[i] = std::make_unique<HookedBlock>(
        std::move(model.blocks[i]),
        [&, i](const BlockCall& call) { options.before_backward(rank, i, call); });
  }
  const BatchGeometry geometry{options.global_size, options.micro_size,
                               layout_bytes<TextBatch>(options.micro_size, kLength), rank, options.ranks};
  const auto device = cpu::open_device(1);
  ThreadCommunicator communicator(meeting, rank, options);
  Engine engine(*device, communicator, model,
                {.geometry = geometry, .placement = {.reduction = options.reduction}});
  BatchLoader loader(*device, geometry);
  engine.state().initialize_weights(1);
  body({rank, engine, loader});
}

}  // namespace

int64_t RaggedDataset::payload_bytes(int64_t micro_batch_size) const {
  return layout_bytes<TextBatch>(micro_batch_size, kLength);
}

void RaggedDataset::pack(std::span<const int64_t> samples, int64_t micro_batch_size,
                         const Tensor& payload) const {
  const auto batch = lay_out<TextBatch>(payload, micro_batch_size, kLength);
  for (int64_t row = 0; row < batch.tokens.size(); ++row) {
    const int64_t position = row % kLength;
    const bool filler = row / kLength >= std::ssize(samples);
    const int64_t sample = filler ? 0 : samples[row / kLength];
    const auto token = [&](int64_t t) { return static_cast<int32_t>((3 * sample + t * t) % kVocabSize); };
    batch.tokens.as<int32_t>()[row] = token(position);
    batch.targets.as<int32_t>()[row] =
        !filler && position < lengths_[sample] ? token(position + 1) : kUnscored;
  }
  batch.sort_rows();
}

StepResult Rig::step(const Dataset& dataset, int64_t number, int64_t first) const {
  const Batch batch = loader.load({&dataset, first, dataset.size()});
  return engine.train(batch, {.number = number, .learning_rate = 1e-2});
}

std::vector<float> Rig::state(const std::string& kind) const {
  std::vector<float> values;
  for (const Parameter& parameter : engine.state().table().parameters()) {
    values.resize(values.size() + parameter.size());
    engine.state().read({.kind = kind, .offset = engine.state().offset_of(parameter)}, 0,
                        host_tensor(&*(values.end() - parameter.size()), parameter.size()));
  }
  return values;
}

void run_ranks(const RigOptions& options, const std::function<void(const Rig&)>& body) {
  Meeting meeting{std::barrier(options.ranks), std::vector<Tensor>(options.ranks)};
  std::vector<std::future<void>> ranks;
  ranks.reserve(options.ranks);
  for (int rank = 0; rank < options.ranks; ++rank) {
    ranks.push_back(std::async(std::launch::async, [&, rank] { run_rank(rank, meeting, options, body); }));
  }
  for (std::future<void>& rank : ranks) rank.get();
}

double relative_distance(const std::vector<float>& a, const std::vector<double>& b) {
  double difference = 0;
  double norm = 0;
  for (size_t i = 0; i < b.size(); ++i) {
    difference += (a.at(i) - b[i]) * (a.at(i) - b[i]);
    norm += b[i] * b[i];
  }
  return std::sqrt(difference / norm);
}

}  // namespace trainer::test
