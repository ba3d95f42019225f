#include "comm/lane.h"

#include <utility>

#include "core/profile/phase_timer.h"

namespace trainer {

Lane::Lane(Device& device, Stream& compute, Communicator& communicator, const char* name)
    : compute_(compute),
      communicator_(communicator),
      name_(name),
      produced_(device.create_event()),
      done_(device.create_event()),
      stream_(size() > 1 ? device.create_stream(StreamRole::kCommunication) : nullptr),
      traffic_(size()) {}

bool Lane::follow_compute() {
  if (!stream_) return false;
  compute_.record(*produced_);
  stream_->wait(*produced_);
  return true;
}

Span Lane::span(const char* action, Label what, int64_t bytes) {
  what.action = action;
  what.bytes = bytes;
  return {*stream_, name_, what};
}

void Lane::all_reduce(const Tensor& buffer, const Label& what) {
  if (!follow_compute()) return;
  const Span traced = span("all-reduce", what, buffer.bytes());
  communicator_.all_reduce(buffer, *stream_);
  traffic_.all_reduce(buffer.bytes());
}

void Lane::reduce_scatter(const Tensor& buffer, const Tensor& own, const Label& what) {
  if (!follow_compute()) return;
  const Span traced = span("reduce-scatter", what, buffer.bytes());
  communicator_.reduce_scatter(buffer, *stream_);
  if (!own.empty()) stream_->copy(buffer.slice(rank() * own.size(), own.size()), own);
  traffic_.scatter_or_gather(buffer.bytes());
}

void Lane::all_gather(const Tensor& buffer, const Tensor& own, const Label& what) {
  if (!follow_compute()) return;
  const Span traced = span("all-gather", what, buffer.bytes());
  if (!own.empty()) stream_->copy(own, buffer.slice(rank() * own.size(), own.size()));
  communicator_.all_gather(buffer, *stream_);
  traffic_.scatter_or_gather(buffer.bytes());
}

void Lane::exchange(std::span<const Transfer> transfers) {
  int64_t bytes = 0;
  for (const Transfer& transfer : transfers) {
    bytes += transfer.buffer.bytes();
    if (transfer.way == Transfer::Way::kSend) traffic_.send(transfer.buffer.bytes());
  }
  if (!follow_compute()) return;
  const Span traced = span("exchange", {}, bytes);
  communicator_.exchange(transfers, *stream_);
}

void Lane::join() {
  if (!stream_) return;
  stream_->record(*done_);
  wait_for_communication(compute_, *done_);
}

void Lane::sum_statistics(const Tensor& buffer) {
  if (follow_compute()) {
    const Span traced = span("all-reduce", {.subject = "statistics"}, buffer.bytes());
    communicator_.all_reduce(buffer, *stream_);
  }
  join();
}

void Lane::wait_for_compute() {
  compute_.record(*produced_);
  communicator_.await(*produced_);
}

Traffic Lane::take_traffic() { return std::exchange(traffic_, Traffic(size())); }

}  // namespace trainer
