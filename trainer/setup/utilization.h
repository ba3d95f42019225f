// Model FLOPs utilisation: the share of the hardware's peak rate that the model's own arithmetic takes.
#pragma once

#include <optional>
#include <string>

#include "core/cost/cost.h"
#include "core/device.h"
#include "trainer/setup/experiment.h"

namespace trainer {

// Returns the rates that the maker states for dense 16-bit matmuls with fp32 accumulation. It returns nothing
// in fp32, or for a device that is not in the table.
std::optional<Rates> peak_rates(const DeviceInfo& device, DType precision);

class Utilization {
 public:
  Utilization(const Experiment& experiment, const Device& device, DType precision, int ranks);

  // Returns the MFU, from 0 to 1, or nothing if the peak is not known or the samples have no fixed length.
  std::optional<double> of_step(int64_t samples, double milliseconds) const;
  // Returns the formula with this run's numbers, or "" if there is no MFU.
  std::string describe() const;

 private:
  double flops_per_token_ = 0;
  double tokens_per_sample_ = 0;
  std::optional<double> peak_tflops_;  // The peak rate of one rank.
  int ranks_;
  bool has_frozen_ = false;
};

}  // namespace trainer
