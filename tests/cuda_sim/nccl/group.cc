#include "tests/cuda_sim/nccl/group.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "core/error.h"
#include "tests/cuda_sim/nccl/board.h"
#include "tests/cuda_sim/nccl/shared_memory.h"

namespace trainer::cuda_sim {
namespace {

constexpr size_t kGroupBytes = kMostRanks * sizeof(Seat);

}  // namespace

std::string Group::create() { return path_of(::getpid(), create_shared_memory(kGroupBytes)); }

Group::Group(const std::string& path, int rank, int size, int device)
    : rank_(rank), size_(size), seats_(static_cast<Seat*>(map_shared_memory(path, kGroupBytes))) {
  if (!seats_) throw Error("the process that made the id is gone");
  if (own().presence != Presence::kExpected) throw Error(fmt::format("rank {} of this id is taken", rank));
  own().process = ::getpid();
  own().board = own_board();
  own().device = device;
  const char* host = std::getenv("NCCL_HOSTID");
  own().host = std::hash<std::string>()(host != nullptr ? host : "");
  own().group_size = size;
  own().presence = Presence::kJoined;
}

void Group::Unmap::operator()(Seat* seats) const { ::munmap(seats, kGroupBytes); }

}  // namespace trainer::cuda_sim
