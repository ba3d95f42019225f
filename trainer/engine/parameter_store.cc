#include "trainer/engine/parameter_store.h"

#include <algorithm>
#include <bit>
#include <filesystem>

#include "trainer/engine/shards.h"

namespace trainer {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

// Applying it twice with the same `other` restores `values`.
void xor_bits(std::span<float> values, std::span<const float> other) {
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = std::bit_cast<float>(std::bit_cast<uint32_t>(values[i]) ^ std::bit_cast<uint32_t>(other[i]));
}

bool has_any_bit(float value) { return std::bit_cast<uint32_t>(value) != 0; }

// The state is loaded before the run's folder is made, and must not make it.
std::string nearest_folder(const std::string& path) {
  std::filesystem::path folder = std::filesystem::absolute(path);
  while (!std::filesystem::is_directory(folder)) folder = folder.parent_path();
  return folder.string();
}

}  // namespace

ParameterStore::ParameterStore(MemoryPlanner& planner, DeviceContext& context, const Model& model,
                               const EngineOptions& options)
    : context_(context),
      table_(model.table),
      options_(options),
      stage_(model, options),
      weights_(planner, context, stage_, model.limits.precision, options),
      frozen_(shards_of(table_, stage_, weights_.layout(),
                        FlatLayout(stage_, FlatLayout::Holds::kFrozen, FlatLayout::Sharded::kAll), options)),
      lost_bits_offsets_{0} {
  for (const TensorShard& shard : frozen_)
    lost_bits_offsets_.push_back(lost_bits_offsets_.back() + (shard.counted ? shard.region.count : 0));
}

Tensor ParameterStore::on_device(size_t shard, int64_t first, size_t count) const {
  return weights_.flat().slice(frozen_.at(shard).weight + first, static_cast<int64_t>(count));
}

void ParameterStore::write_frozen(size_t shard, int64_t first, std::span<const float> values) {
  const Tensor weights = on_device(shard, first, values.size());
  std::vector<uint8_t> rounded(weights.bytes());
  convert(values.data(), DType::kF32, rounded.data(), weights.dtype, weights.size());
  context_.compute->copy(host_tensor(rounded.data(), weights.bytes()), weights);
  context_.wait();
  if (!options_.run_folder || !frozen_[shard].counted || weights.dtype == DType::kF32) return;

  std::vector<float> lost(values.size());
  convert(rounded.data(), weights.dtype, lost.data(), DType::kF32, weights.size());
  xor_bits(lost, values);
  if (!lost_bits_ && std::ranges::any_of(lost, has_any_bit))
    lost_bits_.emplace("run.dir", nearest_folder(*options_.run_folder),
                       lost_bits_offsets_.back() * kFloatBytes);
  if (lost_bits_)
    lost_bits_->write((lost_bits_offsets_[shard] + first) * kFloatBytes,
                      host_tensor(lost.data(), weights.size()));
}

void ParameterStore::read_frozen_rounded(size_t shard, int64_t first, std::span<float> values) const {
  const Tensor weights = on_device(shard, first, values.size());
  std::vector<uint8_t> rounded(weights.bytes());
  context_.compute->copy(weights, host_tensor(rounded.data(), weights.bytes()));
  context_.wait();
  convert(rounded.data(), weights.dtype, values.data(), DType::kF32, weights.size());
}

void ParameterStore::read_frozen(size_t shard, int64_t first, std::span<float> values) const {
  read_frozen_rounded(shard, first, values);
  if (!lost_bits_ || !frozen_[shard].counted) return;
  std::vector<float> lost(values.size());
  lost_bits_->read((lost_bits_offsets_[shard] + first) * kFloatBytes,
                   host_tensor(lost.data(), std::ssize(lost)));
  xor_bits(values, lost);
}

}  // namespace trainer
