// Makes operands on a device, and times calls on them against rooflines from rates that it measures first.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/cost/cost.h"
#include "trainer/selftest/kernel_harness.h"
#include "trainer/selftest/matrix.h"
#include "trainer/selftest/timing.h"

namespace trainer::selftest {

class Timer {
 public:
  using Work = std::function<void(Kernels&)>;

  // Only calls whose name contains `filter` are timed.
  Timer(Device& device, const std::string& filter, const std::function<void(const Timing&)>& observe)
      : harness_(device), filter_(filter), observe_(observe), precision_(device.info().preferred_precision) {}

 protected:
  // Repeats `values` over a new tensor.
  Tensor filled(const Matrix& values, DType dtype, int64_t rows, int64_t cols = 1);
  Tensor random(DType dtype, int64_t rows, int64_t cols = 1, double deviation = 1, double mean = 0);
  Tensor records(const Tensor& host);

  // Measures the peak rates: of a copy of a matrix of this shape, and of a square matmul with as many rows.
  void measure_rates(int64_t rows, int64_t cols);
  void time(const std::string& name, const Cost& cost, const std::function<void()>& work);
  // `work` makes one call.
  void time(const std::string& name, const Work& work);

  KernelHarness harness_;
  const std::string& filter_;
  const std::function<void(const Timing&)>& observe_;
  DType precision_;
  std::vector<Buffer> buffers_;  // These hold the tensors that were made.

 private:
  double median_milliseconds(const std::function<void()>& work);

  Rates rates_;
};

}  // namespace trainer::selftest
