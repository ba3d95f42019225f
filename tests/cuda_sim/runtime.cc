// The part of the CUDA runtime that the trainer calls, linked in place of libcudart.
#include <cuda_runtime_api.h>

#include <cstring>
#include <memory>
#include <vector>

#include "tests/cuda_sim/call_log.h"
#include "tests/cuda_sim/memory.h"
#include "tests/cuda_sim/scheduler.h"

namespace sim = trainer::cuda_sim;
using trainer::MemoryKind;

// What a cudaEvent_t points to. A wait keeps the record that was the latest when it was queued.
struct CUevent_st {
  struct Record {
    bool reached = false;
    std::chrono::steady_clock::time_point time;
  };

  std::shared_ptr<Record> latest;
};

namespace {

thread_local int current_device = 0;

sim::Scheduler& scheduler() { return sim::Scheduler::instance(); }

bool is_device(int index) { return index >= 0 && index < sim::settings().device_count; }

sim::Scheduler::Condition reached(cudaEvent_t event) {
  const auto guard = scheduler().lock();
  return [record = event->latest] { return record == nullptr || record->reached; };
}

sim::Scheduler::Condition drained(cudaStream_t stream) {
  return [stream] { return stream->work.empty(); };
}

cudaError_t wait_until(const sim::Scheduler::Condition& condition) {
  sim::log_call("wait");
  return scheduler().run_until(condition);
}

cudaError_t allocate(void** data, size_t bytes, MemoryKind kind) {
  if (const auto guard = scheduler().lock(); scheduler().is_capturing())
    return cudaErrorStreamCaptureUnsupported;
  sim::log_call("allocation");
  *data = sim::allocate(static_cast<int64_t>(bytes), kind);
  return *data != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t release(void* data, MemoryKind kind) {
  const cudaError_t status = scheduler().run_all();
  return data == nullptr || sim::release(data, kind) ? status : cudaErrorInvalidValue;
}

bool is_pageable(const void* data) { return sim::allocation_of(data).end == 0; }

bool overruns(const void* data, size_t bytes) {
  return !is_pageable(data) && !sim::allocation_of(data).holds(data, static_cast<int64_t>(bytes));
}

}  // namespace

// The parameters keep the names that cuda_runtime_api.h gives them.
extern "C" {

cudaError_t cudaDriverGetVersion(int* driverVersion) {
  *driverVersion = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (!is_device(0)) return cudaErrorNoDevice;
  *count = sim::settings().device_count;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (!is_device(device)) return cudaErrorInvalidDevice;
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  if (!is_device(device)) return cudaErrorInvalidDevice;
  *prop = {.name = "Simulated GPU"};
  prop->uuid.bytes[15] = static_cast<char>(device + 1);
  prop->totalGlobalMem = sim::kDeviceMemoryBytes;
  prop->major = sim::settings().capability / 10;
  prop->minor = sim::settings().capability % 10;
  prop->multiProcessorCount = 2;
  prop->sharedMemPerBlockOptin = sim::shared_bytes_limit();
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorLaunchFailure ? scheduler().fault().c_str() : "refused by the simulator";
}

cudaError_t cudaMalloc(void** devPtr, size_t size) { return allocate(devPtr, size, MemoryKind::kDevice); }
cudaError_t cudaMallocHost(void** ptr, size_t size) { return allocate(ptr, size, MemoryKind::kPinnedHost); }
cudaError_t cudaFree(void* devPtr) { return release(devPtr, MemoryKind::kDevice); }
cudaError_t cudaFreeHost(void* ptr) { return release(ptr, MemoryKind::kPinnedHost); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = sim::settings().free_mib < 0 ? sim::free_device_bytes() : sim::settings().free_mib << 20;
  *total = sim::kDeviceMemoryBytes;
  return cudaSuccess;
}

// Pageable memory is read during the call, or waited for; pinned memory is touched only when the copy runs.
cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  if (overruns(dst, count) || overruns(src, count)) return cudaErrorInvalidValue;
  sim::log_call("copy");
  if (is_pageable(src)) {
    const auto* bytes = static_cast<const char*>(src);
    sim::enqueue(stream,
                 [=, staged = std::vector(bytes, bytes + count)] { std::memcpy(dst, staged.data(), count); });
  } else {
    sim::enqueue(stream, [=] { std::memcpy(dst, src, count); });
  }
  return is_pageable(dst) ? cudaStreamSynchronize(stream) : cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  if (is_pageable(devPtr) || overruns(devPtr, count)) return cudaErrorInvalidValue;
  sim::log_call("zero");
  sim::enqueue(stream, [=] { std::memset(devPtr, value, count); });
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority) {
  *leastPriority = 0;
  *greatestPriority = -5;
  return cudaSuccess;
}

// Priorities promise no order, and streams that synchronise with the legacy stream are not modelled.
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned int flags, int /*priority*/) {
  if (flags != cudaStreamNonBlocking) return cudaErrorNotSupported;
  const auto guard = scheduler().lock();
  *pStream = scheduler().create_stream();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return wait_until(drained(stream)); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return scheduler().query(drained(stream)); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int /*flags*/) {
  const auto guard = scheduler().lock();
  if (stream->capture) return cudaErrorStreamCaptureIsolation;
  if (!scheduler().ignores_next_wait()) stream->work.push_back(reached(event));
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned int /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto guard = scheduler().lock();
  if (stream->capture)
    return cudaErrorStreamCaptureUnsupported;  // Graphs of several streams are not modelled.
  event->latest = std::make_shared<CUevent_st::Record>();
  sim::enqueue(stream, [record = event->latest] { *record = {true, std::chrono::steady_clock::now()}; });
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return wait_until(reached(event)); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return scheduler().query(reached(event)); }

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  const auto guard = scheduler().lock();
  if (start->latest == nullptr || end->latest == nullptr) return cudaErrorInvalidResourceHandle;
  if (!start->latest->reached || !end->latest->reached) return cudaErrorNotReady;
  *ms = std::chrono::duration<float, std::milli>(end->latest->time - start->latest->time).count();
  return cudaSuccess;
}

}  // extern "C"
