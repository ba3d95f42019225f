// Reads and writes a run's weights and optimizer state by logical tensor, through a bounded host buffer.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/device.h"
#include "trainer/engine/placement.h"

namespace trainer {

// The name of the fp32 master weights among the kinds of state; the optimizer names the others.
inline constexpr const char* kWeights = "weights";

// Fills `values` with the parameter's elements from `first` on.
using TensorSource = std::function<void(const Parameter& parameter, int64_t first, std::span<float> values)>;
using TensorSink = std::function<void(std::span<const float> values)>;

class LogicalState {
 public:
  LogicalState(Device& device, Stream& stream, Kernels& kernels, const ParameterTable& table,
               Placement& placement);

  const ParameterTable& table() const { return table_; }
  // kWeights, and then the optimizer's.
  std::vector<std::string> kinds() const;

  void initialize_weights(uint64_t seed);
  // Replaces one kind of state, for every parameter.
  void load(const std::string& kind, const TensorSource& source);
  // Passes this rank's elements of one of the table's parameters to `sink`, in order, in one or more parts.
  void read(const std::string& kind, const Parameter& parameter, const TensorSink& sink);

 private:
  Tensor flat(const std::string& kind) const;
  // Calls `body(first, device part, host part)` for each part of a piece that fits the buffer.
  void in_parts(const std::string& kind, const Piece& piece,
                const std::function<void(int64_t, const Tensor&, const Tensor&)>& body);
  void publish_weights();

  Stream& stream_;
  Kernels& kernels_;
  const ParameterTable& table_;
  Placement& placement_;
  const Optimizer& optimizer_;
  Buffer staging_;
};

}  // namespace trainer
