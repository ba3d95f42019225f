#include "tests/support/thread_communicator.h"

#include <barrier>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <utility>
#include <vector>

#include "cpu/stream.h"

namespace trainer::test {

struct Meeting {
  Meeting(int size, int group) : color(group), barrier(size), buffers(size) {}

  int color;
  std::barrier<> barrier;
  std::vector<Tensor> buffers;
  std::mutex mutex;
  std::condition_variable posted;
  std::map<std::pair<int, int>, std::deque<std::string>> letters;
};

namespace {

// As in a ring all-reduce, the order of the terms depends on the element and on the group.
template <typename T>
void sum(const Meeting& meeting) {
  const std::vector<Tensor>& buffers = meeting.buffers;
  for (int64_t i = 0; i < buffers[0].size(); ++i) {
    T total = 0;
    for (size_t term = 0; term < buffers.size(); ++term)
      total += buffers[(term + i + meeting.color) % buffers.size()].as<T>()[i];
    for (const Tensor& buffer : buffers) buffer.as<T>()[i] = total;
  }
}

void gather(const Meeting& meeting) {
  const std::vector<Tensor>& buffers = meeting.buffers;
  const int64_t bytes = buffers[0].bytes() / std::ssize(buffers);
  for (int64_t from = 0; from < std::ssize(buffers); ++from) {
    for (const Tensor& to : buffers) {
      std::memmove(to.as_bytes().slice(from * bytes, bytes).data,
                   buffers[from].as_bytes().slice(from * bytes, bytes).data, bytes);
    }
  }
}

class ThreadCommunicator final : public Communicator {
 public:
  ThreadCommunicator(Meeting& meeting, int rank, std::function<void()> before)
      : meeting_(meeting), rank_(rank), before_(std::move(before)) {}

  int rank() const override { return rank_; }
  int size() const override { return static_cast<int>(meeting_.buffers.size()); }
  void await(Event& event) override { event.synchronize(); }
  void all_reduce(const Tensor& buffer, Stream& stream) override {
    meet(buffer, stream, buffer.dtype == DType::kF32 ? sum<float> : sum<double>);
  }
  void reduce_scatter(const Tensor& buffer, Stream& stream) override { all_reduce(buffer, stream); }
  void all_gather(const Tensor& buffer, Stream& stream) override { meet(buffer, stream, gather); }

  void exchange(std::span<const Transfer> transfers, Stream& stream) override {
    cpu::enqueue(stream, [this, list = std::vector(transfers.begin(), transfers.end())] {
      std::unique_lock lock(meeting_.mutex);
      for (const auto& [way, peer, buffer] : list) {
        if (way == Transfer::Way::kSend)
          meeting_.letters[{rank_, peer}].emplace_back(static_cast<const char*>(buffer.data), buffer.bytes());
      }
      meeting_.posted.notify_all();
      for (const auto& [way, peer, buffer] : list) {
        if (way == Transfer::Way::kSend) continue;
        std::deque<std::string>& letters = meeting_.letters[{peer, rank_}];
        meeting_.posted.wait(lock, [&] { return !letters.empty(); });
        letters.front().copy(static_cast<char*>(buffer.data), buffer.bytes());
        letters.pop_front();
      }
    });
  }

 private:
  void meet(const Tensor& buffer, Stream& stream, void (*combine)(const Meeting&)) {
    cpu::enqueue(stream, [this, buffer, combine] {
      before_();
      meeting_.buffers[rank_] = buffer;
      meeting_.barrier.arrive_and_wait();
      if (rank_ == 0) combine(meeting_);
      meeting_.barrier.arrive_and_wait();
    });
  }

  Meeting& meeting_;
  int rank_;
  std::function<void()> before_;
};

}  // namespace

std::shared_ptr<Communicator> Meetings::join(Mesh mesh, std::optional<Axis> axis,
                                             std::function<void()> before) {
  const auto [size, rank, color] = mesh.group_along(axis.value_or(Axis::kWorld));
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<Meeting>& meeting = meetings_[{axis, color}];
  if (!meeting) meeting = std::make_shared<Meeting>(size, color);
  return std::make_shared<ThreadCommunicator>(*meeting, rank, std::move(before));
}

}  // namespace trainer::test
