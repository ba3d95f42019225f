// Stream capture. A graph repeats the work with the arguments that it had when it was captured.
#include <cuda_runtime_api.h>

#include <utility>

#include "tests/cuda_sim/call_log.h"
#include "tests/cuda_sim/host_thread.h"
#include "tests/cuda_sim/scheduler.h"

namespace sim = trainer::cuda_sim;

// What a cudaGraph_t and a cudaGraphExec_t point to.
struct CUgraph_st {
  std::vector<std::function<void()>> work;
};

struct CUgraphExec_st : CUgraph_st {};

extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (const cudaError_t refusal = sim::require_no_capture("a second capture")) return refusal;
  if (const cudaError_t refusal = sim::require_device(stream->device, "the stream")) return refusal;
  const auto guard = sim::Scheduler::instance().lock();
  stream->capture.emplace();
  sim::this_thread().capturing = stream;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  const auto guard = sim::Scheduler::instance().lock();
  if (sim::this_thread().capturing != stream || !stream->capture)
    return sim::refuse(cudaErrorIllegalState, "this thread is not capturing the stream");
  sim::this_thread().capturing = nullptr;
  const bool spoilt = std::exchange(stream->capture_is_spoilt, false);
  *pGraph = spoilt ? nullptr : new CUgraph_st{std::move(*stream->capture)};
  stream->capture.reset();
  return spoilt ? sim::refuse(cudaErrorStreamCaptureInvalidated, "a refused call has spoilt the capture")
                : cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  if (graph == nullptr) return sim::refuse(cudaErrorInvalidValue, "the graph is null");
  if (sim::settings().refuses_graphs) return sim::refuse(cudaErrorMemoryAllocation, "out of memory");
  *pGraphExec = new CUgraphExec_st{*graph};
  return sim::require_device();
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  sim::log_call("graph");
  for (const auto& work : graphExec->work) {
    if (const cudaError_t refusal = sim::enqueue(stream, work)) return refusal;
  }
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  delete graphExec;
  return cudaSuccess;
}

}  // extern "C"
