// Times named spans of work on streams and on the host, for a trace. With no profiler running, a span does
// nothing.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/device.h"

namespace trainer {

// The texts are literals, so that a label costs nothing to make.
struct Label {
  static constexpr int64_t kNone = -1;

  const char* action = "";   // "backward"
  const char* subject = "";  // "layer"
  int64_t index = kNone;     // The subject's number, such as that of a layer.
  int64_t bytes = kNone;
  int64_t micro_batch = kNone;

  // Returns a text such as "backward layer 3".
  std::string name() const;
};

struct TimedSpan {
  const char* row = "";
  Label label;
  std::chrono::steady_clock::time_point start;
  std::chrono::steady_clock::time_point end;
};

// While it exists, it takes the spans of the thread that made it.
class Profiler : public Immovable {
 public:
  using Clock = std::chrono::steady_clock;

  // Waits once, on a stream of its own, to set the device's clock against the host's.
  explicit Profiler(Device& device);
  ~Profiler() override;

  static bool is_running();

  // The spans that have ended since the last call, in the order of their beginnings. It never blocks.
  std::vector<TimedSpan> take_ended();
  // Waits for the spans that are still in flight.
  void wait();

 private:
  friend class Span;

  struct Pending {
    TimedSpan span;
    Stream* stream = nullptr;  // Null on the host.
    std::unique_ptr<Event> start;
    std::unique_ptr<Event> end;
    bool closed = false;
  };

  Pending& open(Stream* stream, const char* row, const Label& label);
  void close(Pending& pending);
  std::unique_ptr<Event> record(Stream& stream);
  // Returns the event to the pool.
  Clock::time_point time_of(std::unique_ptr<Event> event);

  Device& device_;
  std::unique_ptr<Event> origin_;
  Clock::time_point origin_time_;
  std::vector<std::unique_ptr<Pending>> pending_;
  std::vector<std::unique_ptr<Event>> pool_;
};

// It must not outlive the profiler that was running when it began.
class Span {
 public:
  // The work that is queued on `stream` within this scope. `row` is a literal that names the stream.
  Span(Stream& stream, const char* row, const Label& label) : Span(&stream, row, label) {}
  // What the calling thread does within this scope.
  explicit Span(const Label& label) : Span(nullptr, "host", label) {}
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;
  ~Span() noexcept(false);

 private:
  Span(Stream* stream, const char* row, const Label& label);

  Profiler::Pending* pending_ = nullptr;
};

// Show each span to a vendor's profiler too. They do nothing, unless a back end that defines them is linked.
void push_vendor_range(const char* name);
void pop_vendor_range();

}  // namespace trainer
