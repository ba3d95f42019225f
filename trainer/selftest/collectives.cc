// Checks a communicator against results that every rank can work out alone.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>

#include "trainer/selftest/compare.h"
#include "trainer/selftest/selftest.h"

namespace trainer::selftest {
namespace {

// This many elements on either side of the buffer must stay unchanged. The count is odd, to misalign it.
constexpr int64_t kMargin = 3;
constexpr double kMarginValue = 7;

// Returns this rank's input, whose values every type in use holds exactly.
Matrix contribution(int rank, int64_t count, DType dtype) {
  Matrix values = random_matrix(rank, count, 1);
  for (double& value : values.values) {
    if (dtype == DType::kI32) {
      value = std::round(value * 1e6);
    } else if (dtype != DType::kF64) {
      value = dispatch_precision(
          dtype, [&]<typename T>(T) { return to_float(from_float<T>(static_cast<float>(value))); });
    }
  }
  return values;
}

Matrix part_of(const Matrix& values, int64_t first, int64_t count) {
  Matrix part(count, 1);
  std::copy_n(&values[first], count, part.values.begin());
  return part;
}

class Checker {
 public:
  Checker(Device& device, Communicator& group)
      : device_(device),
        group_(group),
        stream_(device.create_stream(StreamRole::kCommunication)),
        done_(device.create_event()) {}

  // The all-reduce is split into three collectives that are queued together.
  Comparison all_reduce(DType dtype, int64_t count) {
    const Matrix actual = run(contribution(group_.rank(), count, dtype), dtype, [&](const Tensor& buffer) {
      const int64_t piece = ceil_div(count, int64_t{3});
      for (int64_t first = 0; first < count; first += piece) {
        group_.all_reduce(buffer.slice(first, std::min(piece, count - first)), *stream_);
      }
    });
    if (!same_on_all_ranks(actual)) return {false, "the ranks ended with different bits"};
    return judge(actual, sum(count, dtype), sum_tolerance(dtype));
  }

  Comparison reduce_scatter(DType dtype, int64_t count) {
    const int64_t total = count * group_.size();
    const Matrix actual = run(contribution(group_.rank(), total, dtype), dtype,
                              [&](const Tensor& buffer) { group_.reduce_scatter(buffer, *stream_); });
    const int64_t own = count * group_.rank();
    return judge(part_of(actual, own, count), part_of(sum(total, dtype), own, count), sum_tolerance(dtype));
  }

  Comparison all_gather(DType dtype, int64_t count) {
    Matrix given(count * group_.size(), 1);
    Matrix expected = given;
    for (int rank = 0; rank < group_.size(); ++rank) {
      std::ranges::copy(contribution(rank, count, dtype).values, &expected[rank * count]);
    }
    std::copy_n(&expected[group_.rank() * count], count, &given[group_.rank() * count]);
    return judge(run(given, dtype, [&](const Tensor& buffer) { group_.all_gather(buffer, *stream_); }),
                 expected, {Accuracy::kExact, dtype, dtype});
  }

  // Sends around the ring of ranks in both directions at once.
  Comparison exchange(DType dtype, int64_t count) {
    const int next = (group_.rank() + 1) % group_.size();
    const int previous = (group_.rank() + group_.size() - 1) % group_.size();
    const Matrix given = contribution(group_.rank(), 4 * count, dtype);
    Matrix expected = given;
    std::copy_n(&contribution(previous, 4 * count, dtype)[0], count, &expected[2 * count]);
    std::copy_n(&contribution(next, 4 * count, dtype)[count], count, &expected[3 * count]);
    const Matrix actual = run(given, dtype, [&](const Tensor& buffer) {
      const std::vector<Transfer> transfers{
          {Transfer::Way::kSend, next, buffer.slice(0, count)},
          {Transfer::Way::kSend, previous, buffer.slice(count, count)},
          {Transfer::Way::kReceive, previous, buffer.slice(2 * count, count)},
          {Transfer::Way::kReceive, next, buffer.slice(3 * count, count)}};
      group_.exchange(transfers, *stream_);
    });
    return judge(actual, expected, {Accuracy::kExact, dtype, dtype});
  }

 private:
  // Runs `operation` on a copy of `values` on the device, and returns the result.
  Matrix run(const Matrix& values, DType dtype, const std::function<void(const Tensor&)>& operation) {
    Matrix padded(values.size() + 2 * kMargin, 1, kMarginValue);
    std::ranges::copy(values.values, &padded[kMargin]);
    const int64_t bytes = padded.size() * size_of(dtype);
    const Buffer pinned = device_.allocate(bytes, MemoryKind::kPinnedHost);
    const Buffer memory = device_.allocate(bytes, MemoryKind::kDevice);
    const Tensor host = pinned.view(dtype, padded.size());
    const Tensor buffer = memory.view(dtype, padded.size());
    store(padded, host);
    stream_->copy(host, buffer);
    operation(buffer.slice(kMargin, values.size()));
    stream_->copy(buffer, host);
    stream_->record(*done_);
    group_.await(*done_);
    padded = load(host);
    for (int64_t i = 0; i < kMargin; ++i) {
      overran_ = overran_ || padded[i] != kMarginValue || padded[padded.size() - 1 - i] != kMarginValue;
    }
    return part_of(padded, kMargin, values.size());
  }

  Comparison judge(const Matrix& actual, const Matrix& expected, const Tolerance& tolerance) {
    if (std::exchange(overran_, false)) return {false, "memory beside the buffer changed"};
    return compare(actual, expected, tolerance);
  }

  bool same_on_all_ranks(const Matrix& values) {
    const std::string_view bytes(reinterpret_cast<const char*>(values.values.data()),
                                 values.size() * sizeof(double));
    const double digest = static_cast<uint32_t>(std::hash<std::string_view>()(bytes));
    return run(Matrix(1, 1, digest), DType::kF64, [&](const Tensor& buffer) {
             group_.all_reduce(buffer, *stream_);
           })[0] == digest * group_.size();
  }

  Matrix sum(int64_t count, DType dtype) const {
    Matrix total(count, 1);
    for (int rank = 0; rank < group_.size(); ++rank) {
      const Matrix addend = contribution(rank, count, dtype);
      for (int64_t i = 0; i < count; ++i) total[i] += addend[i];
    }
    return total;
  }

  Tolerance sum_tolerance(DType dtype) const {
    Tolerance tolerance(Accuracy::kRoundedOnce, dtype, dtype);
    if (dtype == DType::kF64) tolerance.rounding = tolerance.arithmetic = 0x1p-45;  // 256 roundings
    // NCCL rounds to the type at every hop.
    if (size_of(dtype) == 2) tolerance.arithmetic += tolerance.rounding * std::sqrt(group_.size() - 1) / 2;
    return tolerance;
  }

  Device& device_;
  Communicator& group_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<Event> done_;
  bool overran_ = false;
};

struct Operation {
  const char* name;
  Comparison (Checker::*check)(DType, int64_t);
  std::vector<DType> dtypes;
  int64_t large_count;  // Enough for the algorithms that libraries keep for large buffers.
};

}  // namespace

void check_collectives(Device& device, Communicator& communicator, const Options& options,
                       const Observer& observe) {
  const std::vector<DType> summed{DType::kF32, DType::kF64, DType::kBF16, DType::kF16};
  const std::vector<DType> moved{DType::kF32, DType::kBF16, DType::kI32};
  const int64_t slice = 2000003 / communicator.size();
  Checker checker(device, communicator);
  for (const Operation& operation : {Operation{"all_reduce", &Checker::all_reduce, summed, 4000037},
                                     {"reduce_scatter", &Checker::reduce_scatter, summed, slice},
                                     {"all_gather", &Checker::all_gather, moved, slice},
                                     {"exchange", &Checker::exchange, moved, 500009}}) {
    for (const DType dtype : operation.dtypes) {
      for (const int64_t count : {int64_t{1}, int64_t{7}, int64_t{4099}, operation.large_count}) {
        const std::string name =
            fmt::format("{} {} n={} ranks={}", operation.name, name_of(dtype), count, communicator.size());
        if (!options.selects(name) || (options.quick && count == operation.large_count)) continue;
        const Comparison verdict = (checker.*operation.check)(dtype, count);
        observe({name, verdict.passed, verdict.detail});
      }
    }
  }
}

}  // namespace trainer::selftest
