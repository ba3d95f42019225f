#include "optim/host_records.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <utility>

#include "core/profile/phase_timer.h"
#include "core/profile/profiler.h"

namespace trainer {
namespace {

// One buffer is being read, one updated and one written at the same time.
constexpr int64_t kBuffers = 3;

}  // namespace

HostRecords::HostRecords(Arenas& arenas, const UpdatePlan& plan, std::optional<std::string> folder)
    : plan_(plan), folder_(std::move(folder)), offsets_{0} {
  for (const SubGroup& group : plan.sub_groups()) {
    const int64_t bytes = round_up(plan.record_bytes(group), folder_ ? SwapFile::kAlignment : 1);
    offsets_.push_back(offsets_.back() + bytes);
    largest_ = std::max(largest_, bytes);
  }
  memory_ = arenas.host.take_bytes(folder_ ? kBuffers * largest_ + SwapFile::kAlignment : offsets_.back());
  if (folder_) arenas.disk_bytes += offsets_.back();
}

void HostRecords::start() {
  std::memset(memory_.data, 0, memory_.bytes());
  if (!folder_) return;
  file_.emplace("parallel.offload_dir", *folder_, offsets_.back());
  const auto address = reinterpret_cast<intptr_t>(memory_.data);
  memory_ = memory_.slice(round_up(address, SwapFile::kAlignment) - address, kBuffers * largest_);
}

void HostRecords::walk(IndexRange sub_groups, bool changes,
                       const std::function<void(int64_t, const Record&)>& visit) const {
  const int64_t end = sub_groups.first + sub_groups.count;
  const auto in_background = [&](auto transfer, int64_t index) {
    return std::async(std::launch::async, transfer, &*file_, offsets_[index], bytes_of(index));
  };
  const auto wait_for = [&](std::future<void>& transfer, Phase phase, int64_t index) {
    if (!transfer.valid()) return;
    const InPhase waiting(phase);
    const Span span({phase == Phase::kSwapIn ? "await read of" : "await write of", "sub-group", index,
                     bytes_of(index).bytes()});
    transfer.get();
  };
  std::future<void> reading;
  std::future<void> writing;
  if (file_ && sub_groups.count > 0) reading = in_background(&SwapFile::read, sub_groups.first);
  for (int64_t index = sub_groups.first; index < end; ++index) {
    if (file_) {
      wait_for(reading, Phase::kSwapIn, index);
      if (index + 1 < end) reading = in_background(&SwapFile::read, index + 1);
    }
    visit(index, record_of(index));
    wait_for(writing, Phase::kSwapOut, index - 1);
    if (file_ && changes) writing = in_background(&SwapFile::write, index);
  }
  wait_for(writing, Phase::kSwapOut, end - 1);
}

void HostRecords::read(const StateAddress& address, const Tensor& host) const {
  if (file_) {
    file_->read(place_in_file(address), host);
  } else {
    std::memcpy(host.data, address.in(record_of(static_cast<int64_t>(address.sub_group)), host.size()).data,
                host.bytes());
  }
}

void HostRecords::write(const StateAddress& address, const Tensor& host) const {
  if (file_) {
    file_->write(place_in_file(address), host);
  } else {
    std::memcpy(address.in(record_of(static_cast<int64_t>(address.sub_group)), host.size()).data, host.data,
                host.bytes());
  }
}

Tensor HostRecords::bytes_of(int64_t sub_group) const {
  return memory_.slice(folder_ ? sub_group % kBuffers * largest_ : offsets_[sub_group],
                       offsets_[sub_group + 1] - offsets_[sub_group]);
}

Record HostRecords::record_of(int64_t sub_group) const {
  Arena arena(bytes_of(sub_group));
  return plan_.record(arena, plan_.sub_groups()[sub_group]);
}

int64_t HostRecords::place_in_file(const StateAddress& address) const {
  const auto index = static_cast<int64_t>(address.sub_group);
  const auto* element = static_cast<const char*>(address.in(record_of(index), 1).data);
  return offsets_[index] + (element - static_cast<const char*>(bytes_of(index).data));
}

}  // namespace trainer
