#include "tests/cuda_sim/address_space.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <string_view>
#include <utility>
#include <vector>

#include "core/arithmetic.h"
#include "core/error.h"

namespace trainer::cuda_sim {
namespace {

constexpr int64_t kPageBytes = 4096;
constexpr int64_t kManyBytes = 1024 * kPageBytes;
constexpr int64_t kSpaceBytes = int64_t{1} << 44;

const AddressSpace* watched = nullptr;
struct sigaction earlier_actions[NSIG];

void* as_pointer(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the addresses are chosen here.
  return reinterpret_cast<void*>(address);
}

// The faulting access is retried once this handler returns, and then reaches the previous signal handler.
void explain_fault(int signal, siginfo_t* info, void* /*context*/) {
  if (watched->contains(reinterpret_cast<uintptr_t>(info->si_addr))) {
    const std::string_view text = signal == SIGSEGV ? "simulator: the host touched device memory\n"
                                                    : "simulator: a kernel ran past the end of a tensor\n";
    [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, text.data(), text.size());
  }
  ::sigaction(signal, &earlier_actions[signal], nullptr);
}

// A test framework swaps the handlers for each test, so this is called for each mapping.
void watch_for_faults() {
  for (const int signal : {SIGSEGV, SIGBUS}) {
    struct sigaction ours{};
    ours.sa_sigaction = explain_fault;
    ours.sa_flags = SA_SIGINFO;
    struct sigaction earlier{};
    ensure(::sigaction(signal, &ours, &earlier) == 0, "cannot watch for faults");
    if (earlier.sa_sigaction != explain_fault) earlier_actions[signal] = earlier;
  }
}

}  // namespace

AddressSpace::AddressSpace() : file_(::memfd_create("simulated-gpu", MFD_CLOEXEC)) {
  ensure(file_.valid() && ::ftruncate(file_.get(), kFileBytes) == 0, "cannot create the simulated memory");
  void* space = ::mmap(nullptr, kSpaceBytes, PROT_NONE, MAP_SHARED, file_.get(), kFileBytes);
  ensure(space != MAP_FAILED, "cannot reserve addresses for the simulated memory");
  base_ = reinterpret_cast<uintptr_t>(space);
  next_ = base_ + kPageBytes;
  watched = this;
}

bool AddressSpace::contains(uintptr_t address) const { return address - base_ < uintptr_t{kSpaceBytes}; }

void AddressSpace::map_file(uintptr_t address, int64_t bytes, int64_t offset) const {
  ensure(::mmap(as_pointer(address), bytes, accessible_ ? PROT_READ | PROT_WRITE : PROT_NONE,
                MAP_SHARED | MAP_FIXED, file_.get(), offset) != MAP_FAILED,
         "cannot map simulated memory");
}

// Pages past the file's end fault whatever their protection, so that one call can protect the whole space.
void AddressSpace::map_nothing(uintptr_t address, int64_t bytes) const {
  map_file(address, bytes, kFileBytes + static_cast<int64_t>(address - base_));
}

uintptr_t AddressSpace::map(Extent part) {
  watch_for_faults();
  const int64_t lead = part.begin % kPageBytes;
  const int64_t bytes = round_up(lead + part.end - part.begin, kPageBytes);
  const uintptr_t address = next_;
  next_ += bytes + kPageBytes;
  ensure(contains(next_), "the simulated memory has run out of addresses");
  map_file(address, bytes, part.begin - lead);
  map_nothing(address + bytes, kPageBytes);
  mappings_.insert(address);
  return address + lead;
}

void AddressSpace::unmap(uintptr_t begin, uintptr_t end) {
  const uintptr_t first = begin - begin % kPageBytes;
  mappings_.erase(first);
  map_nothing(first, round_up(static_cast<int64_t>(end - first), kPageBytes));
}

// A change of protection visits every page table in its range, so the range is kept small and the mapped
// pages few.
void AddressSpace::set_accessible(bool accessible) {
  if (std::exchange(accessible_, accessible) == accessible || mappings_.empty()) return;
  void* first = as_pointer(*mappings_.begin());
  const size_t bytes = next_ - *mappings_.begin();
  if (!accessible && std::exchange(has_many_pages_, false))
    ensure(::madvise(first, bytes, MADV_DONTNEED) == 0, "cannot unmap the simulated memory's pages");
  ensure(::mprotect(first, bytes, accessible ? PROT_READ | PROT_WRITE : PROT_NONE) == 0,
         "cannot protect the simulated memory");
}

// The poison is written through the file, which leaves fewer mapped pages for a change of protection to
// visit.
void AddressSpace::poison(Extent part) {
  static const std::vector<uint8_t> kChunk(kChunkBytes, kPoison);
  for (int64_t at = part.begin, end = 0; at < part.end; at = end) {
    const int64_t chunk = at / kChunkBytes;
    end = std::min(part.end, (chunk + 1) * kChunkBytes);
    if (poisoned_chunks_.contains(chunk)) continue;
    ensure(::pwrite(file_.get(), kChunk.data(), end - at, at) == end - at, "cannot fill simulated memory");
    if (end - at == kChunkBytes) poisoned_chunks_.insert(chunk);
  }
}

AddressSpace::Extent AddressSpace::touch(Extent part) {
  if (part.end - part.begin >= kManyBytes) has_many_pages_ = true;
  const auto after = poisoned_chunks_.erase(poisoned_chunks_.lower_bound(part.begin / kChunkBytes),
                                            poisoned_chunks_.lower_bound(ceil_div(part.end, kChunkBytes)));
  return {after == poisoned_chunks_.begin() ? 0 : (*std::prev(after) + 1) * kChunkBytes,
          after == poisoned_chunks_.end() ? kFileBytes : *after * kChunkBytes};
}

void AddressSpace::discard(Extent part) {
  touch(part);
  ensure(::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, part.begin,
                     part.end - part.begin) == 0,
         "cannot free simulated memory");
}

}  // namespace trainer::cuda_sim
