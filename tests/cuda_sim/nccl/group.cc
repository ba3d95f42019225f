#include "tests/cuda_sim/nccl/group.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <vector>

#include "core/error.h"
#include "core/file.h"

namespace trainer::cuda_sim {
namespace {

constexpr size_t kGroupBytes = kMostRanks * sizeof(Seat);

}  // namespace

// Nameless memory, so that a killed test leaves nothing behind.
std::string Group::create() {
  static std::vector<FileDescriptor> created;
  const FileDescriptor& memory = created.emplace_back(::memfd_create("simulated-nccl", MFD_CLOEXEC));
  if (!memory.valid() || ::ftruncate(memory.get(), kGroupBytes) != 0) {
    throw Error("cannot create shared memory: " + system_error_text());
  }
  return fmt::format("/proc/{}/fd/{}", ::getpid(), memory.get());
}

Group::Group(const std::string& path, int rank, int size, int device) : rank_(rank), size_(size) {
  const FileDescriptor memory(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!memory.valid()) throw Error("the process that made the id is gone: " + system_error_text());
  void* mapping = ::mmap(nullptr, kGroupBytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (mapping == MAP_FAILED) throw Error("cannot map shared memory: " + system_error_text());
  seats_.reset(static_cast<Seat*>(mapping));
  if (own().presence != Presence::kExpected) throw Error(fmt::format("rank {} of this id is taken", rank));
  own().process = ::getpid();
  own().device = device;
  own().group_size = size;
  own().presence = Presence::kJoined;
}

const Seat* Group::seat_of(int process) const {
  for (const Seat& seat : seats()) {
    if (seat.presence != Presence::kExpected && seat.process == process) return &seat;
  }
  return nullptr;
}

void Group::Unmap::operator()(Seat* seats) const { ::munmap(seats, kGroupBytes); }

}  // namespace trainer::cuda_sim
