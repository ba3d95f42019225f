#include "trainer/selftest/timer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/cost/counting_device.h"

namespace trainer::selftest {

Tensor Timer::filled(const Matrix& values, DType dtype, int64_t rows, int64_t cols) {
  buffers_.push_back(harness_.device().allocate(rows * cols * size_of(dtype), MemoryKind::kDevice));
  const Tensor tensor = buffers_.back().view(dtype, rows, cols);
  harness_.fill(tensor, encode(values, dtype));
  return tensor;
}

// The values are random because a GPU draws less power on zeros, and so runs faster.
Tensor Timer::random(DType dtype, int64_t rows, int64_t cols, double deviation, double mean) {
  constexpr int64_t kPeriod = 100003;
  const Matrix values = random_matrix(buffers_.size(), std::min(rows * cols, kPeriod), 1, deviation, mean);
  return filled(values, dtype, rows, cols);
}

Tensor Timer::records(const Tensor& host) {
  const auto* first = static_cast<const std::byte*>(host.data);
  return buffers_.emplace_back(harness_.upload(Bytes(first, first + host.bytes()))).bytes();
}

// The runs are queued back to back, so that the device never waits for a launch.
double Timer::median_milliseconds(const std::function<void()>& work) {
  constexpr size_t kRuns = 7;
  std::array<std::unique_ptr<Event>, kRuns + 1> marks;
  for (auto& mark : marks) mark = harness_.device().create_timed_event();
  work();
  for (const auto& mark : marks) {
    work();
    harness_.stream().record(*mark);
  }
  harness_.stream().synchronize();
  std::array<double, kRuns> times{};
  for (size_t i = 0; i < kRuns; ++i) times.at(i) = marks.at(i + 1)->milliseconds_since(*marks.at(i));
  std::ranges::sort(times);
  return times[kRuns / 2];
}

void Timer::measure_rates(int64_t rows, int64_t cols) {
  const Tensor from = random(precision_, rows, cols);
  const Tensor to = random(precision_, rows, cols);
  const double copy = median_milliseconds([&] { harness_.stream().copy(from, to); });
  rates_.gigabytes = 2 * static_cast<double>(from.bytes()) / copy / 1e6;
  observe_({fmt::format("peak copy {} N={} C={}", name_of(precision_), rows, cols), copy, copy,
            fmt::format("{:.0f} GB/s", rates_.gigabytes)});

  // The side is not a power of two, at which rows would compete for the same cache lines.
  constexpr int64_t kMaxSide = 8192;
  const int64_t side = std::min(rows, kMaxSide) / 16 * 15;
  const LinearForward args{.input = random(precision_, side, side),
                           .weight = random(precision_, side, side, 0.02),
                           .output = random(precision_, side, side)};
  const LinearBackward untransposed{
      .output_grad = args.input, .weight = args.weight, .input_grad = args.output};
  const double matmul =
      std::min(median_milliseconds([&] { harness_.kernels().linear_forward(args); }),
               median_milliseconds([&] { harness_.kernels().linear_backward(untransposed); }));
  rates_.tflops = 2 * std::pow(side, 3) / matmul / 1e9;
  observe_({fmt::format("peak product {} N={}", name_of(precision_), side), matmul, matmul,
            fmt::format("{:.4g} TFLOP/s", rates_.tflops)});
  buffers_.clear();
}

void Timer::time(const std::string& name, const Cost& cost, const std::function<void()>& work) {
  if (name.find(filter_) == std::string::npos) return;
  const double milliseconds = median_milliseconds(work);
  observe_({name, milliseconds, cost.roofline_milliseconds(rates_),
            cost.operations > 0
                ? fmt::format("{:.4g} TFLOP/s", static_cast<double>(cost.operations) / milliseconds / 1e9)
                : fmt::format("{:.0f} GB/s", static_cast<double>(cost.bytes) / milliseconds / 1e6)});
}

void Timer::time(const std::string& name, const Work& work) {
  time(name, count_costs(work).at(0), [&] { work(harness_.kernels()); });
}

}  // namespace trainer::selftest
