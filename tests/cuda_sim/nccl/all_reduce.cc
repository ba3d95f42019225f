#include "tests/cuda_sim/nccl/all_reduce.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <list>
#include <mutex>
#include <set>

#include "tests/cuda_sim/simulator.h"

namespace trainer::cuda_sim {
namespace {

using Clock = std::chrono::steady_clock;

std::chrono::duration<double> patience() {
  const char* seconds = std::getenv("CUDA_SIM_NCCL_PATIENCE");
  return std::chrono::duration<double>(seconds != nullptr ? std::stod(seconds) : 60);
}

// What this process has issued, on all its groups.
struct Launches {
  std::mutex mutex;
  std::list<const void*> unfinished;  // In the order of issue.
  std::set<std::weak_ptr<Group>, std::owner_less<>> groups;
};

Launches& launches() {
  static Launches& instance = *new Launches;  // Never destroyed, like the streams that use it.
  return instance;
}

template <typename T>
void sum_staged(std::span<const Seat> seats, const Tensor& sums) {
  const std::span<T> out(sums.as<T>(), sums.size());
  std::memcpy(sums.data, seats.front().staging.data(), sums.bytes());
  for (const Seat& seat : seats.subspan(1)) {
    const auto* terms = reinterpret_cast<const T*>(seat.staging.data());
    for (size_t index = 0; index < out.size(); ++index) out[index] += terms[index];
  }
}

// Goes piece by piece: each rank stages its part, and then sums everybody's in rank order.
class AllReduce : public Immovable {
 public:
  AllReduce(std::shared_ptr<Group> group, const Tensor& source, const Tensor& destination)
      : group_(std::move(group)), source_(source), destination_(destination) {
    const std::scoped_lock lock(launches().mutex);
    launches().unfinished.push_back(this);
    launches().groups.insert(group_);
    ++group_->unfinished_operations;
  }

  ~AllReduce() override {
    const std::scoped_lock lock(launches().mutex);
    launches().unfinished.remove(this);
    --group_->unfinished_operations;
  }

  // Whether it is done.
  bool advance() {
    Seat& own = group_->own();
    if (own.presence == Presence::kAborted) return true;
    if (number_ == 0 && !start()) return false;
    while (done_ < source_.size()) {
      const int64_t count = std::min(source_.size() - done_, kStagingBytes / size_of(source_.dtype));
      if (own.pieces_offered == own.pieces_summed) {
        if (!all_reached(&Seat::pieces_summed)) return false;
        offer(source_.slice(done_, count));
      }
      if (!all_reached(&Seat::pieces_offered)) return false;
      sum(destination_.slice(done_, count));
      done_ += count;
    }
    return true;
  }

 private:
  bool start() {
    const std::scoped_lock lock(launches().mutex);
    if (launches().unfinished.front() != this) return false;
    number_ = ++group_->own().operations_started;
    last_progress_ = Clock::now();
    return true;
  }

  void offer(const Tensor& piece) {
    require_device_memory(piece.data, piece.bytes(), "an all-reduce's input");
    Seat& own = group_->own();
    own.count = source_.size();
    own.dtype = source_.dtype;
    std::memcpy(own.staging.data(), piece.data, piece.bytes());
    ++own.pieces_offered;
  }

  void sum(const Tensor& piece) {
    require_device_memory(piece.data, piece.bytes(), "an all-reduce's output");
    const std::span<Seat> seats = group_->seats();
    for (size_t rank = 1; rank < seats.size(); ++rank) {
      if (seats[rank].count == seats[0].count && seats[rank].dtype == seats[0].dtype) continue;
      throw Error(fmt::format(
          "collective {} does not match: rank 0 reduces {} {} elements and rank {} reduces {} {}", number_,
          seats[0].count, name_of(seats[0].dtype), rank, seats[rank].count, name_of(seats[rank].dtype)));
    }
    if (piece.dtype == DType::kF32) {
      sum_staged<float>(seats, piece);
    } else {
      sum_staged<double>(seats, piece);
    }
    ++group_->own().pieces_summed;
    last_progress_ = Clock::now();
  }

  // Whether every rank's counter has caught up with ours. Throws if one never will.
  bool all_reached(std::atomic<int64_t> Seat::* counter) const {
    for (size_t rank = 0; rank < group_->seats().size(); ++rank) {
      const Seat& peer = group_->seats()[rank];
      // Read before the counter, so that a peer that moves on in between is not blamed.
      const char* obstacle = obstacle_of(peer);
      if (peer.*counter >= group_->own().*counter) continue;
      if (obstacle == nullptr) return false;
      throw Error(fmt::format("rank {} waits in collective {} for rank {}, which {}", group_->rank(), number_,
                              rank, obstacle));
    }
    return true;
  }

  const char* obstacle_of(const Seat& peer) const {
    if (peer.presence == Presence::kFinalized) return "has finalized its communicator";
    if (waits_for_us_elsewhere(peer)) return "waits for it on another communicator: a cycle of waits";
    if (Clock::now() - last_progress_ > patience())
      return "does not come: a missing call or a cycle of waits";
    return nullptr;
  }

  bool waits_for_us_elsewhere(const Seat& peer) const {
    const std::scoped_lock lock(launches().mutex);
    return std::ranges::any_of(launches().groups, [&](const std::weak_ptr<Group>& known) {
      const std::shared_ptr<Group> other = known.lock();
      const Seat* there = other && other != group_ ? other->seat_of(peer.process) : nullptr;
      return there != nullptr && there->operations_started > other->own().operations_started;
    });
  }

  std::shared_ptr<Group> group_;
  Tensor source_;
  Tensor destination_;
  int64_t number_ = 0;  // Within the group, from 1 once it has started.
  int64_t done_ = 0;
  Clock::time_point last_progress_;
};

}  // namespace

void enqueue_all_reduce(const std::shared_ptr<Group>& group, const Tensor& source, const Tensor& destination,
                        cudaStream_t stream) {
  enqueue_polled(
      stream, [work = std::make_shared<AllReduce>(group, source, destination)] { return work->advance(); });
}

}  // namespace trainer::cuda_sim
