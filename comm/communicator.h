// Collectives over a group of ranks, queued on a stream like any other work.
#pragma once

#include "core/device.h"
#include "core/tensor.h"

namespace trainer {

// One thread issues all calls, in the same order on every rank. No call waits for its result.
class Communicator : public Immovable {
 public:
  virtual int rank() const = 0;
  virtual int size() const = 0;
  // Sums fp32 or fp64 elements in place, on a communication stream. Every rank ends with the same bits.
  virtual void all_reduce(const Tensor& buffer, Stream& stream) = 0;
  // Blocks the host until `event` is complete, and throws if communication fails meanwhile.
  virtual void await(Event& event) = 0;
};

// The group of one, in which there is nothing to send.
class SoloCommunicator final : public Communicator {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  void all_reduce(const Tensor& /*buffer*/, Stream& /*stream*/) override {}
  void await(Event& event) override { event.synchronize(); }
};

}  // namespace trainer
