#include "trainer/engine/state_dict.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "core/hash.h"
#include "trainer/engine/pieces.h"

namespace trainer {
namespace {

// In local mode a checkpoint holds the average weights and the first replica's moments under the usual names,
// for any layout to load, and what else each replica needs under these.
std::string replica_kind(int replica, const std::string& kind) {
  return replica == 0 && kind != kWeights ? kind : fmt::format("replica-{}/{}", replica, kind);
}

}  // namespace

std::vector<StatePart> parts_of(const ParameterTable& table, const Placement& placement) {
  const Mesh& mesh = placement.options().mesh;
  const bool local = placement.options().local;
  const bool speaks_for_all =
      mesh.stage() == 0 && mesh.tensor_rank() == 0 && (local || mesh.data_rank() == 0);
  const std::vector<StatePiece> pieces = placement.optimizer().state();
  std::vector<StatePart> parts;
  for (size_t index = 0; index < pieces.size(); ++index) {
    const StatePiece& piece = pieces[index];
    if (!(piece.per_element ? piece.counted : speaks_for_all)) continue;
    StatePart part{piece.kind, table.parameters()[piece.tensor].name, piece.shape, piece.region, index};
    if (local && piece.kind == kWeights && mesh.data_rank() == 0)
      parts.emplace_back(part).averaged = piece.gradient.has_value();
    if (local) part.kind = replica_kind(mesh.data_rank(), part.kind);
    parts.push_back(std::move(part));
  }
  return parts;
}

StateDict::StateDict(const ParameterTable& table, EngineMemory& memory, Stream& stream,
                     UpdateKernels& kernels, Lane& world)
    : table_(table),
      placement_(memory.placement),
      optimizer_(placement_.optimizer()),
      pieces_(optimizer_.state()),
      device_staging_(memory.device_staging),
      host_staging_(memory.host_staging),
      stream_(stream),
      kernels_(kernels),
      world_(world) {}

// Drawn on the device even if they are kept elsewhere, so that no layout changes a bit of them.
void StateDict::initialize_weights(uint64_t seed) {
  placement_.weights_will_change();
  for (const StatePiece& piece : pieces_) {
    if (piece.kind != kWeights) continue;
    const Parameter& parameter = table_.parameters()[piece.tensor];
    in_runs(piece, [&](int64_t first, const Tensor& host) {
      const Tensor values = device_staging_.slice(0, host.size());
      kernels_.fill_normal(
          {.output = values,
           .region = {piece.region.first + first, host.size(), piece.region.column, piece.region.columns},
           .all_columns = parameter.inputs(),
           .mean = parameter.initial_mean,
           .deviation = parameter.initial_deviation,
           .key = {seed, Purpose::kInitialWeights},
           .subject = hash_of(parameter.name)});
      stream_.copy(values, host);
      world_.wait_for_compute();
      optimizer_.write(piece, first, host);
    });
  }
  placement_.publish_weights();
}

void StateDict::load(const std::string& kind, const TensorSource& source) {
  placement_.weights_will_change();
  for (const StatePiece& piece : pieces_) {
    if (piece.kind == kind) load_piece(piece, source);
  }
  placement_.publish_weights();
}

void StateDict::restore(const StateSource& source) {
  const EngineOptions& options = placement_.options();
  const auto has_replica = [&](int replica) {
    return source.has(replica_kind(replica, kWeights), table_.parameters().front().name);
  };
  const bool same_replicas =
      options.local && has_replica(options.mesh.data - 1) && !has_replica(options.mesh.data);

  placement_.weights_will_change();
  for (const StatePiece& piece : pieces_) {
    const std::string kind = same_replicas ? replica_kind(options.mesh.data_rank(), piece.kind) : piece.kind;
    if (const std::string& name = table_.parameters()[piece.tensor].name;
        kind != kWeights && !source.has(kind, name)) {
      throw InputError(
          fmt::format("the checkpoint has no {} for {}, which {} needs; branch from it with checkpoint.from "
                      "and checkpoint.reset_optimizer",
                      kind, name, options.optimizer.name));
    }
    load_piece(piece, source.of(kind));
  }
  placement_.publish_weights();
}

void StateDict::load_piece(const StatePiece& piece, const TensorSource& source) {
  Parameter whole = table_.parameters()[piece.tensor];
  whole.shape = piece.shape;
  const Region& region = piece.region;
  in_runs(piece, [&](int64_t first, const Tensor& host) {
    for (int64_t done = 0; done < host.size();) {
      int64_t count = host.size() - done;
      if (region.columns != whole.inputs())
        count = std::min(count, region.columns - (region.first + first + done) % region.columns);
      source(whole, region.logical_index(first + done, whole.inputs()),
             {host.as<float>() + done, static_cast<size_t>(count)});
      done += count;
    }
    optimizer_.write(piece, first, host);
  });
}

void StateDict::prepare_to_save() {
  if (placement_.options().local) average_ = placement_.show_average();
}

void StateDict::read(const StatePart& part, int64_t first, const Tensor& host) {
  const StatePiece& piece = pieces_.at(part.piece);
  if (part.averaged) {
    stream_.copy(average_.slice(*piece.gradient + first, host.size()), host);
    world_.wait_for_compute();
  } else {
    optimizer_.read(piece, first, host);
  }
}

std::map<std::string, uint64_t> StateDict::replica_digests() {
  const Mesh& mesh = placement_.options().mesh;
  std::map<std::string, uint64_t> digests;
  for (const StatePiece& piece : pieces_) {
    const Parameter& parameter = table_.parameters()[piece.tensor];
    const auto copied = [&](Axis axis) {
      return is_copied_along(axis, parameter, placement_.stage(), placement_.options());
    };
    if (piece.kind != kWeights || std::ranges::none_of(kAxes, copied)) continue;
    std::string name = parameter.name;
    if (mesh.tensor > 1 && !copied(Axis::kTensor))
      name += fmt::format(" (tensor rank {})", mesh.tensor_rank());
    if (mesh.data > 1 && !copied(Axis::kData)) name += fmt::format(" (data rank {})", mesh.data_rank());
    // Ranks cut their pieces in different places, so this is a sum, of each value times an odd number for its
    // place.
    uint64_t& digest = digests[name];
    in_runs(piece, [&](int64_t first, const Tensor& host) {
      optimizer_.read(piece, first, host);
      const auto* values = host.as<const float>();
      const auto start = static_cast<uint64_t>(piece.region.first + first);
      uint64_t sum = 0;
      for (int64_t i = 0; i < host.size(); ++i)
        sum += std::bit_cast<uint32_t>(values[i]) * (2 * (start + i) + 1);
      digest += sum;
    });
  }
  return digests;
}

void StateDict::in_runs(const StatePiece& piece,
                        const std::function<void(int64_t, const Tensor&)>& body) const {
  for (int64_t first = 0; first < piece.region.count; first += host_staging_.size()) {
    body(first, host_staging_.slice(0, std::min(host_staging_.size(), piece.region.count - first)));
  }
}

}  // namespace trainer
