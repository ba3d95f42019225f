// Every operation of a communicator, on the groups of a grid of ranks, with all groups in flight together.
#include <fmt/format.h>

#include <cstring>
#include <list>

#include "tests/comm/collective_scenarios.h"

namespace trainer::testing {
namespace {

using Way = Transfer::Way;
using Values = std::function<int(int64_t index)>;

constexpr int kUndefined = -1;

// Small, so that sums over eight ranks are exact in bf16.
int term(int job_rank, int64_t index) {
  return static_cast<int>((index * 7 + index / 31 + job_rank * 5) % 31);
}

template <typename Body>
void with_type(DType dtype, const Body& body) {
  if (dtype == DType::kF64) return body([](int value) { return static_cast<double>(value); });
  if (dtype == DType::kI64) return body([](int value) { return int64_t{value}; });
  if (dtype == DType::kU8) return body([](int value) { return static_cast<uint8_t>(value); });
  dispatch_precision(dtype, [&]<typename T>(T) {
    body([](int value) { return from_float<T>(static_cast<float>(value)); });
  });
}

class Lane {
 public:
  Lane(Job& job, const Backend& backend, Device& device, const std::function<int(int)>& color_of)
      : device_(device),
        stream_(device.create_stream(StreamRole::kCommunication)),
        done_(device.create_event()),
        group_(backend.connect(job, color_of(job.rank()))) {
    for (int rank = 0; rank < job.size(); ++rank) {
      if (color_of(rank) == color_of(job.rank())) members_.push_back(rank);
    }
    expect(group_->size() == std::ssize(members_) && members_.at(group_->rank()) == job.rank(),
           "a group in the job's order");
  }

  void queue_sums(DType dtype, int64_t count) {
    const auto sum = [this](int64_t index) {
      int total = 0;
      for (const int member : members_) total += term(member, index);
      return total;
    };
    group_->all_reduce(prepare("all-reduce", dtype, count, terms_of(group_->rank()), sum), *stream_);
    const auto own_sum = [=, this](int64_t index) {
      return index / count == group_->rank() ? sum(index) : kUndefined;
    };
    group_->reduce_scatter(
        prepare("reduce-scatter", dtype, count * group_->size(), terms_of(group_->rank()), own_sum),
        *stream_);
  }

  void queue_moves(DType dtype, int64_t count) {
    const int own = group_->rank();
    const int size = group_->size();
    const auto gathered = [=, this](int64_t index) { return term(members_[index / count], index); };
    group_->all_gather(prepare("all-gather", dtype, count * size, terms_of(own), gathered), *stream_);

    // Two messages each round the ring, of sizes that only their order tells apart.
    const int next = (own + 1) % size;
    const int previous = (own + size - 1) % size;
    const auto message = [&](Way way, int peer, int64_t length) {
      const int sender = way == Way::kSend ? own : peer;
      return Transfer{way, peer, prepare("transfer", dtype, length, terms_of(own), terms_of(sender))};
    };
    const std::vector ring{message(Way::kSend, next, count), message(Way::kSend, next, 3),
                           message(Way::kReceive, previous, count), message(Way::kReceive, previous, 3)};
    group_->exchange(ring, *stream_);

    // From the last to the first, while those between go on.
    if (size == 1 || (own != 0 && own != size - 1)) return;
    const Transfer lone = own == 0 ? message(Way::kReceive, size - 1, count) : message(Way::kSend, 0, count);
    group_->exchange({&lone, 1}, *stream_);
  }

  void verify() {
    for (const Check& check : checks_) stream_->copy(check.device.bytes(), check.host.bytes());
    stream_->record(*done_);
    group_->await(*done_);
    for (const Check& check : checks_) {
      with_type(check.dtype, [&](auto encode) {
        const auto* actual = static_cast<const decltype(encode(0))*>(check.host.bytes().data);
        for (int64_t index = 0; index < check.count; ++index) {
          const int value = check.expected(index);
          const auto encoded = encode(value);
          // NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): the bits are what must agree.
          if (value == kUndefined || std::memcmp(&encoded, actual + index, sizeof(encoded)) == 0) continue;
          throw Error(fmt::format("element {} of {} is wrong after a {} {} on {} ranks", index, check.count,
                                  name_of(check.dtype), check.name, group_->size()));
        }
      });
    }
    checks_.clear();
  }

 private:
  struct Check {
    const char* name;
    DType dtype;
    int64_t count;
    Values expected;
    Buffer host;
    Buffer device;
  };

  Values terms_of(int rank) const {
    return [member = members_[rank]](int64_t index) { return term(member, index); };
  }

  Tensor prepare(const char* name, DType dtype, int64_t count, const Values& given, const Values& expected) {
    const int64_t bytes = (count + 1) * size_of(dtype);
    checks_.push_back({name, dtype, count, expected, device_.allocate(bytes, MemoryKind::kPinnedHost),
                       device_.allocate(bytes, MemoryKind::kDevice)});
    const Check& check = checks_.back();
    with_type(dtype, [&](auto encode) {
      auto* values = static_cast<decltype(encode(0))*>(check.host.bytes().data);
      for (int64_t index = 0; index < count; ++index) values[index] = encode(given(index));
    });
    stream_->copy(check.host.bytes(), check.device.bytes());
    return check.device.view(dtype, count);
  }

  Device& device_;
  std::vector<int> members_;
  std::list<Check> checks_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<Event> done_;
  std::unique_ptr<Communicator> group_;
};

}  // namespace

void check_grid(Job& job, const Backend& backend, const Arguments& arguments) {
  const int columns = std::stoi(arguments.at(0));
  const auto device = backend.open_device(job);
  std::list<Lane> lanes;
  lanes.emplace_back(job, backend, *device, [](int) { return 0; });
  lanes.emplace_back(job, backend, *device, [&](int rank) { return rank / columns; });
  lanes.emplace_back(job, backend, *device, [&](int rank) { return rank % columns; });
  lanes.emplace_back(job, backend, *device, [](int rank) { return -(rank % 2); });
  lanes.emplace_back(job, backend, *device, [&](int rank) { return rank == job.size() - 1 ? 0 : rank; });
  for (size_t index = 1; index < arguments.size(); ++index) {
    const int64_t count = std::stoll(arguments[index]);
    for (const DType dtype : {DType::kF32, DType::kF64, DType::kBF16, DType::kF16}) {
      for (Lane& lane : lanes) lane.queue_sums(dtype, count);
    }
    for (const DType dtype : {DType::kF16, DType::kI64, DType::kU8}) {
      for (Lane& lane : lanes) lane.queue_moves(dtype, count);
    }
    for (Lane& lane : lanes) lane.verify();
  }
  if (job.is_leader()) say("right");
}

}  // namespace trainer::testing
