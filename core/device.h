// What the engine needs from a back end: memory, ordered streams of work, events and kernels.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "core/immovable.h"
#include "core/tensor.h"

namespace trainer {

class Kernels;
struct KernelLimits;
class UpdateKernels;

// A point in a stream. One that was never recorded counts as complete.
class Event : public Immovable {
 public:
  // Whether the latest record has been reached; never blocks.
  virtual bool complete() = 0;
  // Blocks the host until the latest record has been reached.
  virtual void synchronize() = 0;
  // Both events must be complete, and come from `Device::create_timed_event`.
  virtual double milliseconds_since(const Event& earlier) const = 0;
};

// Work that a stream has recorded, addresses and all, to be queued again at the cost of one launch.
class Graph : public Immovable {
 public:
  virtual void launch() = 0;
};

// Runs work in the order given, possibly after the call has returned. Only events order two streams.
class Stream : public Immovable {
 public:
  virtual void record(Event& event) = 0;
  // Later work waits for the record of `event` that is the latest at the time of this call.
  virtual void wait(Event& event) = 0;
  // Blocks the host until all work so far is done, and throws if any of it failed.
  virtual void synchronize() = 0;
  // Copies between views of equally many bytes, each in host memory or on this stream's device.
  // Host memory must be left alone until the copy is known to be done.
  virtual void copy(const Tensor& source, const Tensor& destination) = 0;
  virtual void zero(const Tensor& tensor) = 0;
  // Records what `work` queues, without running it. `work` may not allocate, wait or use events.
  // A stream that has no launch costs to save returns null, and does not call `work`.
  virtual std::unique_ptr<Graph> capture(const std::function<void()>& /*work*/) { return nullptr; }
};

enum class StreamRole : uint8_t {
  kCompute,        // Runs kernels. On a CPU, the calling thread does the work at once.
  kCommunication,  // Has priority. On a CPU, a thread of its own does the work.
};

enum class MemoryKind : uint8_t {
  kDevice,
  kPinnedHost,  // Host memory that the device's streams copy asynchronously.
};

// Owns uninitialised memory, aligned to 256 bytes.
class Buffer {
 public:
  using Deleter = std::function<void(void*)>;

  Buffer() = default;
  Buffer(const Tensor& bytes, Deleter deleter) : bytes_(bytes), owner_(bytes.data, std::move(deleter)) {}
  const Tensor& bytes() const { return bytes_; }
  // The leading bytes as a matrix.
  Tensor view(DType dtype, int64_t rows, int64_t cols = 1) const;

 private:
  Tensor bytes_;
  std::unique_ptr<void, Deleter> owner_;
};

struct DeviceInfo {
  std::string kind;  // "cpu" or "cuda".
  std::string name;  // For people: "NVIDIA H100 80GB HBM3", "AMD EPYC (AVX2, 2 threads)".
  std::string uuid;  // Tells GPUs apart across processes; empty for a CPU.
  int64_t total_memory = 0;
  int64_t reserved_memory = 0;  // An estimate of what the context and the libraries take outside our arenas.
  DType preferred_precision = DType::kF32;
  int64_t useful_tokens = 0;      // Larger micro-batches are no faster.
  int64_t head_chunk_tokens = 0;  // Rows of logits to hold at once.
  // Unless this is 0, `auto` gives up a little speed to keep a micro-batch's activations within so many
  // bytes, and its logits within a quarter of them. It goes down to a quarter of the two numbers of tokens
  // above.
  int64_t modest_activation_bytes = 0;
  bool has_fp8 = true;  // A CPU emulates it.
};

class Device : public Immovable {
 public:
  virtual const DeviceInfo& info() const = 0;
  // Returns the free part of the memory that `info().total_memory` counts.
  virtual int64_t free_memory() const { return info().total_memory; }
  virtual Buffer allocate(int64_t bytes, MemoryKind kind) = 0;
  virtual std::unique_ptr<Stream> create_stream(StreamRole role) = 0;
  // A plain event only orders work. On a GPU it is cheaper to record and to wait for than a timed one.
  virtual std::unique_ptr<Event> create_event() = 0;
  virtual std::unique_ptr<Event> create_timed_event() { return create_event(); }

  // The scratch memory that kernels need within `limits`. Found without touching the device.
  virtual int64_t workspace_bytes(const KernelLimits& limits) const = 0;
  // Kernels that run on a compute stream. The stream and the workspace must outlive them.
  virtual std::unique_ptr<Kernels> create_kernels(Stream& stream, const Tensor& workspace,
                                                  const KernelLimits& limits) = 0;
  virtual std::unique_ptr<UpdateKernels> create_update_kernels(Stream& stream) = 0;
};

}  // namespace trainer
