#include "trainer/engine/logical_state.h"

#include <xxhash.h>

#include <algorithm>

namespace trainer {
namespace {

constexpr int64_t kStagingElements = 4 * kMebibyte;

std::span<float> elements_of(const Tensor& host) {
  return {host.as<float>(), static_cast<size_t>(host.size())};
}

}  // namespace

LogicalState::LogicalState(Device& device, Stream& stream, Kernels& kernels, const ParameterTable& table,
                           const FlatLayout& layout, const Optimizer& optimizer)
    : stream_(stream),
      kernels_(kernels),
      table_(table),
      layout_(layout),
      optimizer_(optimizer),
      staging_(device.allocate(std::min(kStagingElements, layout.size()) * size_of(DType::kF32),
                               MemoryKind::kPinnedHost)) {}

std::vector<std::string> LogicalState::kinds() const {
  std::vector<std::string> names = {kWeights};
  for (const OptimizerState& state : optimizer_.state()) names.push_back(state.name);
  return names;
}

void LogicalState::initialize_weights(uint64_t seed) {
  for (const Parameter& parameter : table_.parameters()) {
    kernels_.fill_normal(layout_.view(flat(kWeights), parameter), parameter.initial_mean,
                         parameter.initial_deviation, {seed, Purpose::kInitialWeights},
                         XXH3_64bits(parameter.name.data(), parameter.name.size()));
  }
  optimizer_.publish_weights(kernels_);
}

void LogicalState::load(const std::string& kind, const TensorSource& source) {
  for (const Parameter& parameter : table_.parameters()) {
    in_parts(layout_.view(flat(kind), parameter), [&](int64_t first, const Tensor& part, const Tensor& host) {
      source(parameter, first, elements_of(host));
      stream_.copy(host, part);
      stream_.synchronize();
    });
  }
  if (kind == kWeights) optimizer_.publish_weights(kernels_);
}

void LogicalState::read(const std::string& kind, const Parameter& parameter, const TensorSink& sink) {
  in_parts(layout_.view(flat(kind), parameter),
           [&](int64_t /*first*/, const Tensor& part, const Tensor& host) {
             stream_.copy(part, host);
             stream_.synchronize();
             sink(elements_of(host));
           });
}

Tensor LogicalState::flat(const std::string& kind) const {
  for (const OptimizerState& state : optimizer_.state()) {
    if (state.name == kind) return state.values;
  }
  ensure(kind == kWeights, "an unknown kind of state");
  return optimizer_.master_weights();
}

void LogicalState::in_parts(const Tensor& tensor,
                            const std::function<void(int64_t, const Tensor&, const Tensor&)>& body) {
  for (int64_t first = 0; first < tensor.size(); first += kStagingElements) {
    const int64_t count = std::min(kStagingElements, tensor.size() - first);
    body(first, tensor.slice(first, count), staging_.view(DType::kF32, count));
  }
}

}  // namespace trainer
