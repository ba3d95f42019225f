// One case in progress: it declares its tensors, and then has one call checked against the oracle.
#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "trainer/selftest/compare.h"
#include "trainer/selftest/kernel_harness.h"

namespace trainer::selftest {

// For `condition ? check.input(...) : kAbsent`, which must yield a reference.
inline constexpr Tensor kAbsent{};

// The tensors that it hands out must be held by reference: before each run they are pointed at new memory.
class KernelCheck {
 public:
  using Call = std::function<void(Kernels&)>;

  // With `shift`, the call is also run with each tensor in turn aligned to no more than its element.
  KernelCheck(KernelHarness& tested, KernelHarness& oracle, const KernelLimits& limits, bool shift)
      : tested_(tested), oracle_(oracle), limits_(limits), shift_(shift) {}

  DType precision() const { return limits_.precision; }
  // Returns different values at each call, but the same sequence whenever the case is run.
  Matrix random(int64_t rows, int64_t cols = 1, double deviation = 1, double mean = 0) {
    return random_matrix(++seed_, rows, cols, deviation, mean);
  }

  // Inputs must come back unchanged.
  const Tensor& input(const Matrix& values, DType dtype);
  const Tensor& input(const Matrix& values) { return input(values, precision()); }
  const Tensor& input_records(const Tensor& host_bytes);
  // An output starts filled with NaN.
  const Tensor& output(std::string name, DType dtype, int64_t rows, int64_t cols,
                       Accuracy accuracy = Accuracy::kRoundedOnce);
  // An output that is not compared.
  const Tensor& scratch(DType dtype, int64_t rows, int64_t cols);
  // Declares a tensor that the kernel both reads and writes.
  const Tensor& updated(std::string name, DType dtype, const Matrix& start,
                        Accuracy accuracy = Accuracy::kRoundedOnce);

  void check(const Call& call);
  void check_updates(const std::function<void(UpdateKernels&)>& call);
  const Comparison& verdict() const { return verdict_; }

 private:
  using HarnessCall = std::function<void(KernelHarness&)>;

  struct Argument {
    std::string name;  // Empty for an input.
    Tensor view;
    Bytes start;
    Accuracy accuracy = Accuracy::kExact;
    bool judged = true;
  };

  struct Placement {
    const Argument* shifted = nullptr;
    // Without a guard after it, a read past a tensor's end leaves its allocation, where a sanitizer sees it.
    bool guard_after = true;
  };

  struct Run {
    std::vector<Bytes> results;  // One for each argument; empty for inputs.
    std::string damage;          // What was written that should not have been.
  };

  const Tensor& declare(Argument argument);
  static std::string label(const Argument& argument);
  void check_on_harnesses(const HarnessCall& call);
  Run run(KernelHarness& harness, const HarnessCall& call, const Placement& placement);
  Comparison judge(const Run& actual, const Run& expected) const;

  KernelHarness& tested_;
  KernelHarness& oracle_;
  KernelLimits limits_;
  bool shift_;
  uint64_t seed_ = 0;
  std::deque<Argument> arguments_;
  Comparison verdict_{false, "the case checked nothing"};
};

}  // namespace trainer::selftest
