#include "core/profile/profiler.h"

#include <fmt/format.h>

#include <exception>
#include <utility>

#include "core/error.h"

namespace trainer {
namespace {

thread_local Profiler* running = nullptr;

}  // namespace

[[gnu::weak]] void push_vendor_range(const char* /*name*/) {}
[[gnu::weak]] void pop_vendor_range() {}

std::string Label::name() const {
  return fmt::format("{}{}{}{}", action, *subject == '\0' ? "" : " ", subject,
                     index == kNone ? "" : fmt::format(" {}", index));
}

Profiler::Profiler(Device& device) : device_(device) {
  ensure(running == nullptr, "a thread started a second profiler");
  const std::unique_ptr<Stream> idle = device.create_stream(StreamRole::kCompute);
  origin_ = record(*idle);
  origin_->synchronize();
  origin_time_ = Clock::now();
  running = this;
}

Profiler::~Profiler() { running = nullptr; }

bool Profiler::is_running() { return running != nullptr; }

std::vector<TimedSpan> Profiler::take_ended() {
  std::vector<TimedSpan> ended;
  for (std::unique_ptr<Pending>& pending : pending_) {
    if (!pending->closed || (pending->end && !pending->end->complete())) continue;
    TimedSpan& span = ended.emplace_back(pending->span);
    if (pending->end) {
      span.start = time_of(std::move(pending->start));
      span.end = time_of(std::move(pending->end));
    }
    pending.reset();
  }
  std::erase(pending_, nullptr);
  return ended;
}

void Profiler::wait() {
  for (const std::unique_ptr<Pending>& pending : pending_) {
    if (pending->end) pending->end->synchronize();
  }
}

Profiler::Pending& Profiler::open(Stream* stream, const char* row, const Label& label) {
  push_vendor_range(label.name().c_str());
  Pending pending{.span = {row, label, Clock::now()},
                  .stream = stream,
                  .start = stream != nullptr ? record(*stream) : nullptr};
  return *pending_.emplace_back(std::make_unique<Pending>(std::move(pending)));
}

void Profiler::close(Pending& pending) {
  if (pending.stream != nullptr) pending.end = record(*pending.stream);
  pending.span.end = Clock::now();
  pending.closed = true;
  pop_vendor_range();
}

std::unique_ptr<Event> Profiler::record(Stream& stream) {
  if (pool_.empty()) pool_.push_back(device_.create_timed_event());
  std::unique_ptr<Event> event = std::move(pool_.back());
  pool_.pop_back();
  stream.record(*event);
  return event;
}

Profiler::Clock::time_point Profiler::time_of(std::unique_ptr<Event> event) {
  const std::chrono::duration<double, std::milli> elapsed(event->milliseconds_since(*origin_));
  pool_.push_back(std::move(event));
  return origin_time_ + std::chrono::round<Clock::duration>(elapsed);
}

Span::Span(Stream* stream, const char* row, const Label& label) {
  if (running != nullptr) pending_ = &running->open(stream, row, label);
}

Span::~Span() noexcept(false) {
  if (pending_ != nullptr && std::uncaught_exceptions() == 0) running->close(*pending_);
}

}  // namespace trainer
