#include "comm/lane.h"

#include <utility>

namespace trainer {

Lane::Lane(Device& device, Stream& compute, Communicator& communicator)
    : compute_(compute),
      communicator_(communicator),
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

void Lane::all_reduce(const Tensor& buffer) {
  if (follow_compute()) communicator_.all_reduce(buffer, *stream_);
  traffic_.all_reduce(buffer.bytes());
}

void Lane::reduce_scatter(const Tensor& buffer, const Tensor& own) {
  if (!follow_compute()) return;
  communicator_.reduce_scatter(buffer, *stream_);
  if (!own.empty()) stream_->copy(buffer.slice(rank() * own.size(), own.size()), own);
  traffic_.scatter_or_gather(buffer.bytes());
}

void Lane::all_gather(const Tensor& buffer, const Tensor& own) {
  if (!follow_compute()) return;
  if (!own.empty()) stream_->copy(own, buffer.slice(rank() * own.size(), own.size()));
  communicator_.all_gather(buffer, *stream_);
  traffic_.scatter_or_gather(buffer.bytes());
}

void Lane::exchange(std::span<const Transfer> transfers) {
  if (follow_compute()) communicator_.exchange(transfers, *stream_);
  for (const Transfer& transfer : transfers) {
    if (transfer.way == Transfer::Way::kSend) traffic_.send(transfer.buffer.bytes());
  }
}

void Lane::join() {
  if (!stream_) return;
  stream_->record(*done_);
  compute_.wait(*done_);
}

void Lane::sum_statistics(const Tensor& buffer) {
  if (follow_compute()) communicator_.all_reduce(buffer, *stream_);
  join();
}

void Lane::wait_for_compute() {
  compute_.record(*produced_);
  communicator_.await(*produced_);
}

Traffic Lane::take_traffic() { return std::exchange(traffic_, Traffic(size())); }

}  // namespace trainer
