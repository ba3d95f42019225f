#include "tests/cuda_sim/nccl/operation.h"

#include <fmt/format.h>

#include <cstdlib>
#include <list>
#include <mutex>
#include <utility>

#include "core/error.h"
#include "tests/cuda_sim/nccl/board.h"
#include "tests/cuda_sim/simulator.h"

namespace trainer::cuda_sim {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::microseconds kTimeToStall(200);

// What this process has issued, on all its groups.
struct Launches {
  std::mutex mutex;
  std::list<const Operation*> unfinished;  // In the order of issue.
};

Launches& launches() {
  static Launches& instance = *new Launches;  // Never destroyed, like the streams that use it.
  return instance;
}

bool is_next(const Operation* operation) {
  const std::scoped_lock lock(launches().mutex);
  return launches().unfinished.front() == operation;
}

}  // namespace

std::chrono::duration<double> patience() {
  const char* seconds = std::getenv("CUDA_SIM_NCCL_PATIENCE");
  return std::chrono::duration<double>(seconds != nullptr ? std::stod(seconds) : 120);
}

Operation::Operation(std::shared_ptr<Group> group) : group_(std::move(group)) {
  const std::scoped_lock lock(launches().mutex);
  launches().unfinished.push_back(this);
  ++group_->unfinished_operations;
}

Operation::~Operation() {
  const std::scoped_lock lock(launches().mutex);
  launches().unfinished.remove(this);
  --group_->unfinished_operations;
  group_->stalled = false;
}

void Operation::enqueue(const std::shared_ptr<Operation>& operation, cudaStream_t stream) {
  enqueue_polled(stream, [operation] { return operation->advance(); });
}

bool Operation::advance() {
  if (group_->own().presence == Presence::kAborted) return true;
  if (!begun_) {
    if (!is_next(this)) return false;
    announce();
    begin_turn();
    begun_ = true;
    note_progress();
  }
  blocker_shown_ = false;
  if (proceed()) return true;
  group_->stalled = Clock::now() - last_progress_ > kTimeToStall;
  return false;
}

void Operation::note_progress() { last_progress_ = Clock::now(); }

bool Operation::has_begun(int rank, const std::function<bool(const Seat&)>& shows_it) {
  const Seat& peer = group_->seats()[rank];
  // Both are read first, so that a peer that moves on in between is not blamed.
  const Presence presence = peer.presence;
  const Turn turn = turn_of(peer.process, peer.board);
  if (shows_it(peer)) return true;
  const auto give_up = [&](const std::string& reason) {
    throw Error(
        fmt::format("rank {} waits in {} for rank {}, which {}", group_->rank(), name(), rank, reason));
  };
  if (presence == Presence::kFinalized) give_up("has finalized its communicator");
  if (presence == Presence::kAborted) group_->lost_peer = true;
  if (const int length = std::exchange(blocker_shown_, true) ? 0 : wait_behind(turn); length > 0) {
    give_up(fmt::format("is in another operation: a cycle of waits among {} processes", length));
  }
  if (Clock::now() - last_progress_ > patience()) give_up("does not come: a missing call");
  return false;
}

}  // namespace trainer::cuda_sim
