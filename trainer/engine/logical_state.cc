#include "trainer/engine/logical_state.h"

#include <algorithm>

#include "core/hash.h"

namespace trainer {
namespace {

constexpr int64_t kStagingElements = 4 * kMebibyte;

std::span<float> elements_of(const Tensor& host) {
  return {host.as<float>(), static_cast<size_t>(host.size())};
}

}  // namespace

LogicalState::LogicalState(Device& device, Stream& stream, Kernels& kernels, const ParameterTable& table,
                           Placement& placement, Communicator& communicator)
    : stream_(stream),
      kernels_(kernels),
      table_(table),
      placement_(placement),
      optimizer_(placement.optimizer()),
      communicator_(communicator),
      staging_(device.allocate(std::min(kStagingElements, table.parameter_count()) * size_of(DType::kF32),
                               MemoryKind::kPinnedHost)) {}

std::vector<std::string> LogicalState::kinds() const {
  std::vector<std::string> names = {kWeights};
  for (const OptimizerState& state : optimizer_.state()) names.push_back(state.name);
  return names;
}

void LogicalState::initialize_weights(uint64_t seed) {
  for (const Piece& piece : optimizer_.pieces()) {
    const Parameter& parameter = table_.parameters()[piece.parameter];
    ensure(piece.first == 0, "fill_normal starts at a tensor's first element");
    kernels_.fill_normal(flat(kWeights).slice(piece.offset, piece.count), parameter.initial_mean,
                         parameter.initial_deviation, {seed, Purpose::kInitialWeights},
                         hash_of(parameter.name));
  }
  publish_weights();
}

void LogicalState::load(const std::string& kind, const TensorSource& source) {
  for (const Piece& piece : optimizer_.pieces()) {
    in_parts(kind, piece, [&](int64_t first, const Tensor& part, const Tensor& host) {
      source(table_.parameters()[piece.parameter], first, elements_of(host));
      stream_.copy(host, part);
      stream_.synchronize();
    });
  }
  if (kind == kWeights) publish_weights();
}

void LogicalState::restore(const StateSource& source) {
  for (const std::string& kind : kinds()) load(kind, source.of(kind));
}

std::vector<StatePart> LogicalState::parts_to_save() {
  const int64_t size = flat(kWeights).size();
  const int64_t begin = size * communicator_.rank() / communicator_.size();
  const int64_t end = size * (communicator_.rank() + 1) / communicator_.size();
  std::vector<StatePart> parts;
  for (const std::string& kind : kinds()) {
    for (const Piece& piece : optimizer_.pieces()) {
      const Parameter& parameter = table_.parameters()[piece.parameter];
      const int64_t from = std::max(begin, piece.offset);
      const int64_t to = std::min(end, piece.offset + piece.count);
      if (from < to)
        parts.push_back({kind,
                         parameter.name,
                         parameter.shape,
                         {from - piece.offset, to - from, 0, parameter.inputs()},
                         from});
    }
  }
  return parts;
}

void LogicalState::read(const StatePart& part, int64_t first, const Tensor& host) {
  stream_.copy(flat(part.kind).slice(part.offset + first, host.size()), host);
  stream_.synchronize();
}

std::map<std::string, uint64_t> LogicalState::replica_digests() {
  uint64_t hash = 0;
  for (const Piece& piece : optimizer_.pieces()) {
    in_parts(kWeights, piece, [&](int64_t /*first*/, const Tensor& part, const Tensor& host) {
      stream_.copy(part, host);
      stream_.synchronize();
      hash = hash_of({static_cast<const char*>(host.data), static_cast<size_t>(host.bytes())}, hash);
    });
  }
  return {{"the weights", hash}};
}

Tensor LogicalState::flat(const std::string& kind) const {
  for (const OptimizerState& state : optimizer_.state()) {
    if (state.name == kind) return state.values;
  }
  ensure(kind == kWeights, "an unknown kind of state");
  return optimizer_.master_weights();
}

void LogicalState::in_parts(const std::string& kind, const Piece& piece,
                            const std::function<void(int64_t, const Tensor&, const Tensor&)>& body) {
  for (int64_t done = 0; done < piece.count; done += kStagingElements) {
    const int64_t count = std::min(kStagingElements, piece.count - done);
    body(piece.first + done, flat(kind).slice(piece.offset + done, count), staging_.view(DType::kF32, count));
  }
}

void LogicalState::publish_weights() {
  optimizer_.publish_weights(kernels_);
  placement_.weights_changed();
}

}  // namespace trainer
