// Checks a communicator against sums that every rank can work out alone.
#include <fmt/format.h>

#include <algorithm>
#include <string_view>

#include "trainer/selftest/compare.h"
#include "trainer/selftest/selftest.h"

namespace trainer::selftest {
namespace {

// Elements on either side of the reduced range, which must stay as they are. Odd, to misalign it.
constexpr int64_t kMargin = 3;

class Reducer {
 public:
  Reducer(Device& device, Communicator& communicator)
      : device_(device),
        communicator_(communicator),
        stream_(device.create_stream(StreamRole::kCommunication)),
        done_(device.create_event()) {}

  // Sums all but the margins over the ranks, in `pieces` collectives that are queued together.
  Matrix all_reduce(const Matrix& values, DType dtype, int64_t pieces) {
    const int64_t bytes = values.size() * size_of(dtype);
    const Buffer pinned = device_.allocate(bytes, MemoryKind::kPinnedHost);
    const Buffer memory = device_.allocate(bytes, MemoryKind::kDevice);
    const Tensor host = pinned.view(dtype, values.size());
    const Tensor buffer = memory.view(dtype, values.size());
    store(values, host);
    stream_->copy(host, buffer);
    const int64_t count = values.size() - 2 * kMargin;
    const int64_t piece = ceil_div(count, pieces);
    for (int64_t first = 0; first < count; first += piece) {
      communicator_.all_reduce(buffer.slice(kMargin + first, std::min(piece, count - first)), *stream_);
    }
    stream_->copy(buffer, host);
    stream_->record(*done_);
    communicator_.await(*done_);
    return load(host);
  }

  bool same_on_all_ranks(const Matrix& values) {
    const std::string_view bytes(reinterpret_cast<const char*>(values.values.data()),
                                 values.size() * sizeof(double));
    const double digest = static_cast<uint32_t>(std::hash<std::string_view>()(bytes));
    return all_reduce(Matrix(2 * kMargin + 1, 1, digest), DType::kF64, 1)[kMargin] ==
           digest * communicator_.size();
  }

 private:
  Device& device_;
  Communicator& communicator_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<Event> done_;
};

// The margins are the same on every rank.
Matrix contribution(int rank, int64_t count) {
  Matrix values(count + 2 * kMargin, 1, 7);
  std::ranges::copy(random_matrix(rank, count, 1).values, &values[kMargin]);
  return values;
}

Comparison check_all_reduce(Reducer& reducer, const Communicator& group, DType dtype, int64_t count,
                            int64_t pieces) {
  Matrix expected = contribution(0, count);
  for (int rank = 1; rank < group.size(); ++rank) {
    const Matrix addend = contribution(rank, count);
    for (int64_t i = kMargin; i < kMargin + count; ++i) expected[i] += addend[i];
  }
  const Matrix actual = reducer.all_reduce(contribution(group.rank(), count), dtype, pieces);
  if (!reducer.same_on_all_ranks(actual)) return {false, "the ranks ended with different bits"};
  Tolerance tolerance(Accuracy::kRoundedOnce, dtype, dtype);
  if (dtype == DType::kF64) tolerance.rounding = tolerance.arithmetic = 0x1p-45;  // 256 roundings
  return compare(actual, expected, tolerance);
}

}  // namespace

void check_collectives(Device& device, Communicator& communicator, const Options& options,
                       const Observer& observe) {
  constexpr int64_t kLargeCount = 4000037;
  Reducer reducer(device, communicator);
  for (const DType dtype : {DType::kF32, DType::kF64}) {
    for (const auto& [count, pieces] :
         {std::pair<int64_t, int64_t>{1, 1}, {7, 1}, {4099, 1}, {4099, 9}, {kLargeCount, 3}}) {
      const std::string name = fmt::format("all_reduce {} n={} pieces={} ranks={}", name_of(dtype), count,
                                           pieces, communicator.size());
      if (!options.selects(name) || (options.quick && count == kLargeCount)) continue;
      const Comparison verdict = check_all_reduce(reducer, communicator, dtype, count, pieces);
      observe({name, verdict.passed, verdict.detail});
    }
  }
}

}  // namespace trainer::selftest
