#include "tests/cuda_sim/threads.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstring>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "tests/cuda_sim/hardware.h"
#include "tests/cuda_sim/scheduler.h"

namespace trainer::cuda_sim {
namespace {

using boost::context::fiber;

constexpr size_t kStackBytes = size_t{64} * 1024;

struct Copy {
  void* to;
  const void* from;
};

struct Thread {
  fiber context;
  uint3 index{};
  size_t rank = 0;
  size_t exchanges = 0;
  std::vector<Copy> copies;  // Started, and not yet waited for.
  bool in_kernel = false;
};

struct Warp {
  std::vector<Thread*> waiting;
  // There are two sets of values, since a lane may start its next exchange before another has read this one.
  std::array<WarpValues, 2> values{};
};

// Thrown through the threads that are still waiting when another has failed.
struct Abandoned : std::exception {};

class Block {
 public:
  // Never destroyed: its fibers serve every launch.
  static Block& instance() {
    static Block& block = *new Block;
    return block;
  }

  void run(const std::function<void()>& kernel) {
    const dim3 size = running.block_size;
    kernel_ = &kernel;
    count_ = size_t{size.x} * size.y * size.z;

    for (unsigned rank = 0; rank < count_; ++rank) {
      Thread& thread = threads_[rank];
      if (!thread.context) thread.context = create_fiber();
      thread.index = {rank % size.x, rank / size.x % size.y, rank / size.x / size.y};
      thread.rank = rank;
      thread.exchanges = 0;
      thread.copies.clear();
      waiting_.push_back(&thread);
    }
    // The threads woken last run first, so a warp gets as far ahead of the others as barriers let it.
    for (wake(waiting_); !ready_.empty() && fault_.empty();) {
      Thread* next = ready_.back();
      ready_.pop_back();
      resume(*next);
    }
    const auto stuck =
        std::count_if(threads_.data(), threads_.data() + count_, std::mem_fn(&Thread::in_kernel));
    if (fault_.empty() && stuck > 0)
      fault_ = fmt::format("{} threads wait for others that never come", stuck);
    if (!fault_.empty()) abandon();
  }

  void synchronize(const std::source_location& site) {
    if (Scheduler::instance().ignores_barrier(site)) return;
    if (!waiting_.empty() && site.line() != barrier_line_) throw Error("threads wait at different barriers");
    barrier_line_ = site.line();
    arrive(waiting_, count_);
  }

  Thread& current() const { return *current_; }

  const WarpValues& exchange(const LaneValue& value) {
    Warp& warp = warps_[current_->rank / kWarpSize];
    auto& values = warp.values[current_->exchanges++ % 2];
    values[lane()] = value;
    arrive(warp.waiting, kWarpSize);
    return values;
  }

 private:
  fiber create_fiber() {
    return {std::allocator_arg, boost::context::protected_fixedsize_stack(kStackBytes),
            [this](fiber&& caller) -> fiber {
              caller_ = std::move(caller);
              while (true) {
                run_thread();
                yield();
              }
            }};
  }

  void run_thread() {
    current_->in_kernel = true;
    try {
      (*kernel_)();
    } catch (const std::exception& error) {
      if (fault_.empty()) fault_ = fmt::format("thread {}: {}", current_->rank, error.what());
    }
    current_->in_kernel = false;
  }

  void resume(Thread& thread) {
    current_ = &thread;
    running.thread = thread.index;
    thread.context = std::move(thread.context).resume();
  }

  void yield() { caller_ = std::move(caller_).resume(); }

  void wake(std::vector<Thread*>& threads) {
    std::ranges::shuffle(threads, random_);
    ready_.insert(ready_.end(), threads.begin(), threads.end());
    threads.clear();
  }

  void arrive(std::vector<Thread*>& waiting, size_t expected) {
    waiting.push_back(current_);
    if (waiting.size() == expected) wake(waiting);
    yield();
    if (!fault_.empty()) throw Abandoned();
  }

  [[noreturn]] void abandon() {
    for (Thread& thread : threads_) {
      if (thread.in_kernel) resume(thread);
    }
    for (Warp& warp : warps_) warp.waiting.clear();
    waiting_.clear();
    ready_.clear();
    throw Error(fmt::format("a kernel failed in block {}: {}", running.block.x, std::exchange(fault_, {})));
  }

  std::array<Thread, kMaxThreads> threads_;
  std::array<Warp, kMaxThreads / kWarpSize> warps_;
  std::vector<Thread*> ready_;
  std::vector<Thread*> waiting_;
  const std::function<void()>* kernel_ = nullptr;
  Thread* current_ = nullptr;
  fiber caller_;
  size_t count_ = 0;
  uint32_t barrier_line_ = 0;
  std::mt19937_64& random_ = Scheduler::instance().random();
  std::string fault_;
};

}  // namespace

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& thread) {
  alignas(16) static std::array<std::byte, kMaxSharedBytes> shared;
  const auto begin = reinterpret_cast<uintptr_t>(shared.data());
  running = {.block_size = block, .grid_size = grid, .shared = shared.data()};
  running.reachable[0] = {begin, begin + shared_bytes};
  open_device_memory();

  const int64_t count = int64_t{grid.x} * grid.y * grid.z;
  std::vector<int64_t> blocks(settings().last_blocks > 0 ? std::min(count, settings().last_blocks) : count);
  std::iota(blocks.begin(), blocks.end(), count - std::ssize(blocks));
  std::ranges::shuffle(blocks, Scheduler::instance().random());
  for (const int64_t index : blocks) {
    running.block = {static_cast<unsigned>(index % grid.x), static_cast<unsigned>(index / grid.x % grid.y),
                     static_cast<unsigned>(index / grid.x / grid.y)};
    std::memset(shared.data(), kPoison, shared_bytes);
    Block::instance().run(thread);
  }
}

void synchronize_block(const std::source_location& site) { Block::instance().synchronize(site); }

const WarpValues& exchange_in_warp(const LaneValue& value) { return Block::instance().exchange(value); }

size_t lane() { return Block::instance().current().rank % kWarpSize; }

void start_copy(void* to, const void* from) {
  std::memset(to, kPoison, kCopyBytes);
  Block::instance().current().copies.push_back({to, from});
}

void wait_for_copies() {
  std::vector<Copy>& copies = Block::instance().current().copies;
  for (const Copy& copy : copies) std::memcpy(copy.to, copy.from, kCopyBytes);
  copies.clear();
}

void check_unfamiliar_access(const void* address, size_t bytes, size_t alignment) {
  if (reinterpret_cast<uintptr_t>(address) % alignment != 0) {
    throw Error(fmt::format("an access at {} is not aligned to {} bytes", address, alignment));
  }
  const Allocation range =
      reach(address, static_cast<int64_t>(bytes), "an access that is not to shared memory");
  std::shift_right(running.reachable.begin() + 1, running.reachable.end(), 1);
  running.reachable[1] = range;
}

}  // namespace trainer::cuda_sim
