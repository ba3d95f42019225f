// Reads and writes a run's weights and optimizer state by logical tensor, through a bounded host buffer.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/device.h"
#include "trainer/engine/flat_layout.h"

namespace trainer {

// The name of the fp32 master weights among the kinds of state; the optimizer names the others.
inline constexpr const char* kWeights = "weights";

// Fills `values` with the parameter's elements from `first` on.
using TensorSource = std::function<void(const Parameter& parameter, int64_t first, std::span<float> values)>;
using TensorSink = std::function<void(std::span<const float> values)>;

class LogicalState {
 public:
  LogicalState(Device& device, Stream& stream, Kernels& kernels, const ParameterTable& table,
               const FlatLayout& layout, const Optimizer& optimizer);

  const ParameterTable& table() const { return table_; }
  // kWeights, and then the optimizer's.
  std::vector<std::string> kinds() const;

  void initialize_weights(uint64_t seed);
  // Replaces one kind of state, for every parameter.
  void load(const std::string& kind, const TensorSource& source);
  // Passes the parameter's elements to `sink`, in order, in one or more parts.
  void read(const std::string& kind, const Parameter& parameter, const TensorSink& sink);

 private:
  Tensor flat(const std::string& kind) const;
  // Calls `body(first, device part, host part)` for each part of `tensor` that fits the buffer.
  void in_parts(const Tensor& tensor, const std::function<void(int64_t, const Tensor&, const Tensor&)>& body);

  Stream& stream_;
  Kernels& kernels_;
  const ParameterTable& table_;
  const FlatLayout& layout_;
  const Optimizer& optimizer_;
  Buffer staging_;
};

}  // namespace trainer
