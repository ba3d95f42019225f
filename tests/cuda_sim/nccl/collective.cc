#include "tests/cuda_sim/nccl/collective.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "tests/cuda_sim/memory.h"
#include "tests/cuda_sim/nccl/operation.h"
#include "tests/cuda_sim/simulator.h"

namespace trainer::cuda_sim {
namespace {

std::string describe(const Seat& seat) {
  constexpr std::array kVerbs{"all-reduces", "reduce-scatters", "all-gathers"};
  return fmt::format("{} {} {} elements", kVerbs.at(static_cast<size_t>(seat.kind)), seat.count,
                     name_of(seat.dtype));
}

// Goes round the ring from `first_rank`, and rounds each partial sum to the type.
template <typename T>
T sum_staged(std::span<const Seat> seats, int64_t index, int64_t first_rank) {
  const auto term = [&](int64_t hop) {
    return reinterpret_cast<const T*>(seats[(first_rank + hop) % seats.size()].staging.data())[index];
  };
  T sum = term(0);
  for (int64_t hop = 1; hop < std::ssize(seats); ++hop) {
    if constexpr (std::is_same_v<T, double>) {
      sum += term(hop);
    } else {
      sum = from_float<T>(to_float(sum) + to_float(term(hop)));
    }
  }
  return sum;
}

// A collective runs chunk by chunk: each rank stages its own data, and then reads every rank's.
class Collective final : public Operation {
 public:
  Collective(const std::shared_ptr<Group>& group, CollectiveKind kind, const Tensor& buffer,
             int64_t launched_elements)
      : Operation(group),
        launched_elements_(launched_elements),
        kind_(kind),
        buffer_(buffer),
        slice_(buffer.size() / std::ssize(group->seats())),
        input_(kind == CollectiveKind::kAllGather ? buffer.slice(group->rank() * slice_, slice_) : buffer) {}

 private:
  void announce() override { number_ = ++group().own().collectives_begun; }
  std::string name() const override { return fmt::format("collective {}", number_); }

  bool proceed() override {
    for (int rank = 0; rank < std::ssize(group().seats()); ++rank) {
      if (!has_begun(rank, [&](const Seat& seat) { return seat.collectives_begun >= number_; })) return false;
    }
    Seat& own = group().own();
    while (done_ < input_.size()) {
      const int64_t count = std::min(input_.size() - done_, kStagingBytes / size_of(input_.dtype));
      if (own.pieces_offered == own.pieces_taken) {
        if (!all_reached(&Seat::pieces_taken)) return false;
        offer(input_.slice(done_, count));
      }
      if (!all_reached(&Seat::pieces_offered)) return false;
      check_match();
      take(count);
      ++own.pieces_taken;
      done_ += count;
      note_progress();
    }
    return true;
  }

  bool all_reached(std::atomic<int64_t> Seat::* counter) const {
    return std::ranges::all_of(group().seats(),
                               [&](const Seat& peer) { return peer.*counter >= group().own().*counter; });
  }

  void require_buffer() const {
    require_device_memory(buffer_.data, buffer_.bytes(), "a collective's buffer");
  }

  void offer(const Tensor& piece) {
    require_buffer();
    Seat& own = group().own();
    own.kind = kind_;
    own.count = buffer_.size();
    own.dtype = buffer_.dtype;
    std::memcpy(own.staging.data(), piece.data, piece.bytes());
    ++own.pieces_offered;
  }

  void check_match() const {
    const std::span<Seat> seats = group().seats();
    for (size_t rank = 1; rank < seats.size(); ++rank) {
      const Seat& seat = seats[rank];
      if (seat.kind == seats[0].kind && seat.count == seats[0].count && seat.dtype == seats[0].dtype)
        continue;
      throw Error(fmt::format("{} does not match: rank 0 {} and rank {} {}", name(), describe(seats[0]), rank,
                              describe(seat)));
    }
  }

  void take(int64_t count) const {
    require_buffer();
    if (kind_ == CollectiveKind::kAllGather) {
      for (int rank = 0; rank < std::ssize(group().seats()); ++rank) {
        const Tensor part = buffer_.slice(rank * slice_ + done_, count);
        std::memcpy(part.data, group().seats()[rank].staging.data(), part.bytes());
      }
    } else if (kind_ == CollectiveKind::kAllReduce) {
      sum(done_, done_ + count);
    } else {
      // The other slices are undefined, so whoever reads them must notice.
      const Tensor piece = buffer_.slice(done_, count);
      std::memset(piece.data, kPoison, piece.bytes());
      const int64_t own = group().rank() * slice_;
      sum(std::max(done_, own), std::min(done_ + count, own + slice_));
    }
  }

  void sum(int64_t begin, int64_t end) const {
    if (begin >= end) return;
    const Tensor sums = buffer_.slice(begin, end - begin);
    // Each rank starts the sums of two chunks.
    const int64_t chunk = ceil_div(buffer_.size(), 2 * std::ssize(group().seats()));
    const int64_t rotation = std::popcount(static_cast<uint64_t>(launched_elements_));
    const auto in_type = [&]<typename T>(T) {
      T* out = sums.as<T>();
      for (int64_t at = begin; at < end; ++at)
        out[at - begin] = sum_staged<T>(group().seats(), at - done_, at / chunk + rotation);
    };
    if (sums.dtype == DType::kF64) {
      in_type(double{});
    } else {
      dispatch_precision(sums.dtype, in_type);
    }
  }

  int64_t launched_elements_;
  CollectiveKind kind_;
  Tensor buffer_;
  int64_t slice_;
  Tensor input_;
  int64_t number_ = 0;  // The collective's sequence number within its group, from 1.
  int64_t done_ = 0;
};

}  // namespace

void enqueue_collective(const std::shared_ptr<Group>& group, CollectiveKind kind, const Tensor& buffer,
                        int64_t launched_elements, cudaStream_t stream) {
  Operation::enqueue(std::make_shared<Collective>(group, kind, buffer, launched_elements), stream);
}

}  // namespace trainer::cuda_sim
