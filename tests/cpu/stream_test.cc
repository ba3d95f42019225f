// CPU streams and events keep CUDA's order, and carry an error to whoever waits.
#include "cpu/stream.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers.hpp>
#include <future>
#include <numeric>
#include <thread>
#include <vector>

#include "cpu/backend.h"

namespace trainer::cpu {
namespace {

std::unique_ptr<Stream> worker_stream() { return create_stream(StreamRole::kCommunication, 1); }

// Holds a stream back until it is opened or destroyed.
class Gate {
 public:
  explicit Gate(Stream& stream) {
    enqueue(stream, [opened = opened_.get_future().share()] { opened.wait(); });
  }
  void open() { opened_.set_value(); }

 private:
  std::promise<void> opened_;
};

TEST_CASE("a compute stream works at once, on the calling thread") {
  const auto stream = create_stream(StreamRole::kCompute, 1);
  std::thread::id worker;
  enqueue(*stream, [&] { worker = std::this_thread::get_id(); });
  CHECK(worker == std::this_thread::get_id());
  CHECK_THROWS_WITH(enqueue(*stream, [] { throw Error("broken"); }), "broken");
}

TEST_CASE("a communication stream works later, in order") {
  std::vector<int> order;
  const auto stream = worker_stream();
  const auto event = create_event();
  Gate gate(*stream);
  for (int i = 0; i < 3; ++i) enqueue(*stream, [&order, i] { order.push_back(i); });
  stream->record(*event);
  CHECK(order.empty());
  CHECK_FALSE(event->complete());
  gate.open();
  event->synchronize();
  CHECK(event->complete());
  CHECK(order == std::vector{0, 1, 2});
}

TEST_CASE("an event that was never recorded is complete and holds nothing back") {
  const auto stream = worker_stream();
  const auto event = create_event();
  stream->wait(*event);
  stream->synchronize();
  event->synchronize();
  CHECK(event->complete());
}

TEST_CASE("a wait binds to the record that is the latest at the call") {
  int value = 0;
  int seen = 0;
  const auto producer = worker_stream();
  const auto consumer = worker_stream();
  const auto event = create_event();
  const auto start = create_event();
  const auto consumed = create_event();
  producer->record(*start);
  Gate first(*producer);
  enqueue(*producer, [&] { value = 1; });
  producer->record(*event);
  consumer->wait(*event);
  enqueue(*consumer, [&] { seen = value; });
  consumer->record(*consumed);
  const Gate second(*producer);
  producer->record(*event);

  CHECK_FALSE(consumed->complete());
  first.open();
  consumed->synchronize();
  CHECK(seen == 1);
  CHECK_FALSE(event->complete());
  CHECK(consumed->milliseconds_since(*start) > 0);
}

TEST_CASE("an error drops later work and reaches every later wait") {
  bool ran = false;
  const auto stream = worker_stream();
  const auto before = create_event();
  const auto after = create_event();
  stream->record(*before);
  enqueue(*stream, [] { throw Error("peer lost"); });
  enqueue(*stream, [&] { ran = true; });
  stream->record(*after);

  CHECK_THROWS_WITH(stream->synchronize(), "peer lost");
  CHECK_FALSE(ran);
  CHECK_NOTHROW(before->synchronize());
  CHECK(after->complete());
  CHECK_THROWS_WITH(after->synchronize(), "peer lost");
  CHECK_THROWS_WITH(create_stream(StreamRole::kCompute, 1)->wait(*after), "peer lost");
  const auto other = worker_stream();
  other->wait(*after);
  CHECK_THROWS_WITH(other->synchronize(), "peer lost");
}

TEST_CASE("destroying a stream finishes its work") {
  int done = 0;
  {
    const auto stream = worker_stream();
    const Gate gate(*stream);
    for (int i = 0; i < 1000; ++i) enqueue(*stream, [&] { ++done; });
  }
  CHECK(done == 1000);
}

TEST_CASE("copy and zero cover exactly their views") {
  const auto stream = create_stream(GENERATE(StreamRole::kCompute, StreamRole::kCommunication), 3);
  constexpr int64_t kCount = 600'001;
  std::vector<int32_t> source(kCount);
  std::iota(source.begin(), source.end(), 1);
  std::vector<int32_t> destination(kCount + 2, -1);
  const Tensor inner = host_tensor(destination.data() + 1, kCount);

  // Large copies from the device to the host take another path.
  const auto device = open_device(1);
  Tensor whole = host_tensor(source.data(), kCount);
  if (GENERATE(false, true)) whole.device = device.get();

  stream->copy(whole, inner);
  stream->synchronize();
  CHECK(std::equal(source.begin(), source.end(), destination.begin() + 1));
  stream->zero(inner);
  stream->synchronize();
  CHECK(std::count(destination.begin(), destination.end(), 0) == kCount);
  CHECK(destination.front() == -1);
  CHECK(destination.back() == -1);
  CHECK_THROWS_AS(stream->copy(host_tensor(source.data(), 1), inner), Error);
}

}  // namespace
}  // namespace trainer::cpu
