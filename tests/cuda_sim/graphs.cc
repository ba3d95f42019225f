// Stream capture. A graph repeats the work with the arguments that it had when it was captured.
#include <cuda_runtime_api.h>

#include "tests/cuda_sim/call_log.h"
#include "tests/cuda_sim/scheduler.h"

namespace sim = trainer::cuda_sim;

// What a cudaGraph_t and a cudaGraphExec_t point to.
struct CUgraph_st {
  std::vector<std::function<void()>> work;
};

struct CUgraphExec_st : CUgraph_st {};

extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const auto guard = sim::Scheduler::instance().lock();
  if (stream->capture) return cudaErrorIllegalState;
  stream->capture.emplace();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  const auto guard = sim::Scheduler::instance().lock();
  if (!stream->capture) return cudaErrorIllegalState;
  *pGraph = new CUgraph_st{std::move(*stream->capture)};
  stream->capture.reset();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  if (sim::settings().refuses_graphs) return cudaErrorMemoryAllocation;
  *pGraphExec = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  sim::log_call("graph");
  for (const auto& work : graphExec->work) sim::enqueue(stream, work);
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
