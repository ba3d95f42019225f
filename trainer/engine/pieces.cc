#include "trainer/engine/pieces.h"

#include <algorithm>

#include "core/hash.h"

namespace trainer {

bool is_copied_along(Axis axis, const Parameter& parameter, const Stage& stage,
                     const EngineOptions& options) {
  if (options.mesh.size(axis) == 1) return false;
  if (axis == Axis::kData) return stage.shards == 1 && !options.local;
  if (axis == Axis::kTensor) return parameter.split == Split::kReplicated;
  return axis == Axis::kTied && stage.segments[parameter.storage.segment].tied;
}

std::vector<LogicalTensor> logical_tensors(const ParameterTable& table, const Stage& stage,
                                           const EngineOptions& options) {
  std::vector<LogicalTensor> tensors;
  for (const Parameter& parameter : table.parameters()) {
    const auto settings =
        options.parameters.empty() ? ParameterSettings{} : options.parameters.at(tensors.size());
    tensors.push_back({.shape = parameter.shape,
                       .hidden = parameter.hidden,
                       .rate_multiplier = settings.rate_multiplier,
                       .weight_decay = settings.weight_decay,
                       .frozen = settings.frozen,
                       .subject = hash_of(parameter.name),
                       .on_stage = stage.segments[parameter.storage.segment].size > 0});
  }
  return tensors;
}

std::vector<Piece> pieces_of(const ParameterTable& table, const Stage& stage, const FlatLayout& weights,
                             const FlatLayout& gradients, const EngineOptions& options) {
  // Replicas that all hold everything share out the counting.
  const Mesh& mesh = options.mesh;
  const int sharers = stage.shards > 1 || options.local ? 1 : mesh.data;
  const int64_t share = round_up(ceil_div(gradients.size(), sharers), Arena::kAlignment);
  const int64_t share_start = sharers > 1 ? share * mesh.data_rank() : 0;

  std::vector<Piece> pieces;
  for (size_t index = 0; index < table.parameters().size(); ++index) {
    const Parameter& parameter = table.parameters()[index];
    const size_t segment = parameter.storage.segment;
    const bool first_holder =
        (!is_copied_along(Axis::kTensor, parameter, stage, options) || mesh.tensor_rank() == 0) &&
        (!is_copied_along(Axis::kTied, parameter, stage, options) || mesh.stage() == 0);
    for (const Bucket& bucket : stage.segments[segment].buckets) {
      const int64_t shard_size = bucket.size / stage.shards;
      // Where this rank's shard starts, counted from the start of the parameter.
      const int64_t start = bucket.offset + shard_size * stage.shard - parameter.storage.offset;
      const Piece whole{index, parameter.region, weights.shard_offset(segment, bucket) - start,
                        gradients.shard_offset(segment, bucket) - start};
      const auto add = [&](int64_t from, int64_t to, bool counted) {
        from = std::max({from, start, int64_t{0}});
        to = std::min({to, start + shard_size, whole.region.count});
        if (from < to) pieces.emplace_back(whole.slice(from, to - from)).counted = counted;
      };
      const int64_t counted_from = share_start - whole.gradient;
      add(0, counted_from, false);
      add(counted_from, counted_from + share, first_holder);
      add(counted_from + share, whole.region.count, false);
    }
  }
  return pieces;
}

}  // namespace trainer
