// Collectives and transfers within a group of ranks, queued on a stream like any other work.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "core/device.h"
#include "core/tensor.h"

namespace trainer {

struct Transfer {
  enum class Way : uint8_t { kSend, kReceive };

  Way way;
  int peer;  // A rank of the communicator.
  Tensor buffer;
};

// Every operation works in place, and an empty buffer is left out. Each communicator has a communication
// stream of its own, and no call waits for its result. One thread issues the calls of all communicators, in
// an order that could not deadlock even if each did wait.
class Communicator : public Immovable {
 public:
  virtual int rank() const = 0;
  virtual int size() const = 0;
  // Sums fp32, fp64, bf16 or fp16 elements. Every rank ends with the same bits.
  virtual void all_reduce(const Tensor& buffer, Stream& stream) = 0;
  // The buffer has size() equal slices. Slice rank() receives its sum, and the others become undefined.
  virtual void reduce_scatter(const Tensor& buffer, Stream& stream) = 0;
  // The buffer has size() equal slices of any type. Each rank supplies slice rank() and receives the others.
  virtual void all_gather(const Tensor& buffer, Stream& stream) = 0;
  // Starts the collectives that `calls` issues, all on one stream, as one operation. They reach the stream
  // only when `calls` has returned. The grouping may change the order in which a sum is taken.
  virtual void group(const std::function<void()>& calls) { calls(); }
  // Sends and receives of any type that progress together, matched in order for each peer. Only the peers
  // take part. A send to oneself needs its receive in the same call.
  virtual void exchange(std::span<const Transfer> transfers, Stream& stream) = 0;
  // Blocks the host until `event` is complete, and fails if any communicator of this process does meanwhile.
  virtual void await(Event& event) = 0;
};

// The group of one, in which there is nothing to send.
class SoloCommunicator final : public Communicator {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  void all_reduce(const Tensor& /*buffer*/, Stream& /*stream*/) override {}
  void reduce_scatter(const Tensor& /*buffer*/, Stream& /*stream*/) override {}
  void all_gather(const Tensor& /*buffer*/, Stream& /*stream*/) override {}
  void exchange(std::span<const Transfer> transfers, Stream& stream) override;
  void await(Event& event) override;
};

// Stands for a group's communicator while a step is only counted. It sends nothing.
class NullCommunicator final : public Communicator {
 public:
  NullCommunicator(int rank, int size) : rank_(rank), size_(size) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  void all_reduce(const Tensor& /*buffer*/, Stream& /*stream*/) override {}
  void reduce_scatter(const Tensor& /*buffer*/, Stream& /*stream*/) override {}
  void all_gather(const Tensor& /*buffer*/, Stream& /*stream*/) override {}
  void exchange(std::span<const Transfer> /*transfers*/, Stream& /*stream*/) override {}
  void await(Event& /*event*/) override {}

 private:
  int rank_;
  int size_;
};

}  // namespace trainer
