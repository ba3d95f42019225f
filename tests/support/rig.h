// A tiny model on the CPU with ranks as threads, masked samples, and hooks that tests inject faults through.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "trainer/data/batch_loader.h"
#include "trainer/engine/engine.h"
#include "trainer/model/language_model.h"

namespace trainer::test {

inline constexpr int64_t kLength = 8;

// A sample's tokens follow from its index; only its first `lengths[index]` targets are in the loss.
class RaggedDataset final : public Dataset {
 public:
  explicit RaggedDataset(std::vector<int64_t> lengths) : lengths_(std::move(lengths)) {}

  int64_t size() const override { return std::ssize(lengths_); }
  int64_t scored_targets(int64_t sample) const override { return lengths_.at(sample); }
  int64_t payload_bytes(int64_t micro_batch_size) const override;
  void pack(std::span<const int64_t> samples, int64_t micro_batch_size, const Tensor& payload) const override;

 private:
  std::vector<int64_t> lengths_;
};

struct RigOptions {
  int ranks = 1;
  int64_t global_size = 8;
  int64_t micro_size = 8;
  DType precision = DType::kF32;
  ReductionOptions reduction;
  int zero_stage = 0;
  int pipeline = 1;  // `ranks` is the product of this, `tensor` and the number of replicas.
  int tensor = 1;
  Device* device = nullptr;  // If set, a single rank trains on this device instead of the CPU.
  double dropout = 0.1;
  std::function<bool(const std::string& name)> is_frozen;
  std::function<Model(const ModelSpec& spec, const ModelOptions& options)> build_model = build_language_model;
  // Runs on the compute thread, just before a block's backward pass.
  std::function<void(int rank, size_t block, const BlockCall& call)> before_backward;
  // Runs on the communication thread, just before a collective reads its buffer.
  std::function<void(int rank)> before_reduction;
};

struct Rig {
  int rank;
  Engine& engine;
  BatchLoader& loader;
  Communicator& world;
  Device& device;

  StepResult step(const Dataset& dataset, int64_t number = 1, int64_t first = 0) const;
  // Returns one kind of state of all parameters, concatenated. Every rank must call it.
  std::vector<float> state(const std::string& kind) const;
  // The first moment after one unclipped step is a tenth of the gradient.
  std::vector<float> first_moment() const { return state("exp_avg"); }
};

// Runs `body` on every rank at once. Catch2's assertions belong after it, not in it.
void run_ranks(const RigOptions& options, const std::function<void(const Rig&)>& body);

// |a - b| / |b|
double relative_distance(const std::vector<float>& a, const std::vector<double>& b);

}  // namespace trainer::test
