#include "cpu/stream.h"

#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

#include "cpu/copy.h"
#include "cpu/threads.h"

namespace trainer::cpu {
namespace {

using Clock = std::chrono::steady_clock;
// When a stream reached a point, or the error that it had met by then.
using Arrival = std::shared_future<Clock::time_point>;

constexpr int64_t kBytesPerThread = kMebibyte / 4;

template <typename Derived, typename Base>
Derived& downcast(Base& base) {
  auto* derived = dynamic_cast<Derived*>(&base);
  ensure(derived != nullptr, "a stream or event of another back end was given to the CPU");
  return *derived;
}

class CpuEvent final : public Event {
 public:
  bool complete() override {
    return !arrival.valid() || arrival.wait_for(Clock::duration::zero()) == std::future_status::ready;
  }

  void synchronize() override {
    if (arrival.valid()) arrival.get();
  }

  double milliseconds_since(const Event& earlier) const override {
    const Arrival& start = downcast<const CpuEvent>(earlier).arrival;
    ensure(start.valid() && arrival.valid(), "an event that was never recorded has no time");
    return std::chrono::duration<double, std::milli>(arrival.get() - start.get()).count();
  }

  Arrival arrival;  // The arrival of the latest record.
};

class CpuStream : public Stream {
 public:
  explicit CpuStream(int threads) : threads_(threads) {}

  virtual void enqueue(std::function<void()> work) = 0;

  void record(Event& event) final { downcast<CpuEvent>(event).arrival = mark(); }

  void wait(Event& event) final {
    const Arrival& arrival = downcast<CpuEvent>(event).arrival;
    if (arrival.valid()) enqueue([arrival] { arrival.get(); });
  }

  void synchronize() final { mark().get(); }

  void copy(const Tensor& source, const Tensor& destination) final {
    ensure(source.bytes() == destination.bytes(), "the two sides of a copy differ in size");
    if (source.data == destination.data) return;
    // Kernels will not read what is copied out to the host.
    const bool bulk =
        source.device != nullptr && destination.device == nullptr && source.bytes() >= kMebibyte;
    enqueue_bytewise(source.bytes(), [source, destination, bulk](const Share& share) {
      const std::byte* from = static_cast<const std::byte*>(source.data) + share.begin;
      std::byte* to = static_cast<std::byte*>(destination.data) + share.begin;
      if (bulk) return copy_bulk(from, to, share.size());
      std::memcpy(to, from, share.size());
    });
  }

  void zero(const Tensor& tensor) final {
    enqueue_bytewise(tensor.bytes(), [tensor](const Share& share) {
      std::memset(static_cast<char*>(tensor.data) + share.begin, 0, share.size());
    });
  }

 private:
  // The arrival at the end of the work given so far.
  virtual Arrival mark() = 0;

  void enqueue_bytewise(int64_t bytes, std::function<void(const Share&)> body) {
    enqueue([threads = threads_, bytes, body = std::move(body)] {
      for_each_share(threads, bytes, kBytesPerThread, body);
    });
  }

  int threads_;
};

class InlineStream final : public CpuStream {
 public:
  using CpuStream::CpuStream;

  void enqueue(std::function<void()> work) override { work(); }

 private:
  Arrival mark() override {
    std::promise<Clock::time_point> reached;
    reached.set_value(Clock::now());
    return reached.get_future();
  }
};

class WorkerStream final : public CpuStream {
 public:
  WorkerStream() : CpuStream(1), worker_([this](const std::stop_token& stop) { drain(stop); }) {}

  void enqueue(std::function<void()> work) override {
    push([this, work = std::move(work)] {
      if (failure_) return;
      try {
        work();
      } catch (...) {
        failure_ = std::current_exception();
      }
    });
  }

 private:
  Arrival mark() override {
    auto reached = std::make_shared<std::promise<Clock::time_point>>();
    Arrival arrival = reached->get_future();
    push([this, reached] {
      if (failure_) {
        reached->set_exception(failure_);
      } else {
        reached->set_value(Clock::now());
      }
    });
    return arrival;
  }

  void push(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    has_tasks_.notify_one();
  }

  void drain(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (has_tasks_.wait(lock, stop, [this] { return !tasks_.empty(); })) {
      const std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any has_tasks_;
  std::deque<std::function<void()>> tasks_;
  std::exception_ptr failure_;  // Only the worker touches it.
  std::jthread worker_;         // It is declared last, so that it ends before the members that it uses.
};

}  // namespace

std::unique_ptr<Stream> create_stream(StreamRole role, int threads) {
  if (role == StreamRole::kCompute) return std::make_unique<InlineStream>(threads);
  return std::make_unique<WorkerStream>();
}

std::unique_ptr<Event> create_event() { return std::make_unique<CpuEvent>(); }

void enqueue(Stream& stream, std::function<void()> work) {
  downcast<CpuStream>(stream).enqueue(std::move(work));
}

}  // namespace trainer::cpu
