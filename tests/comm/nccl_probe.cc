// Scenarios for collectives between simulated GPUs.
#include "comm/nccl/backend.h"
#include "cuda/backend.h"
#include "tests/comm/collective_scenarios.h"

namespace trainer::testing {
namespace {

Backend backend() {
  return {[](const Job& job) { return cuda::open_device(job.rank()); }, nccl::connect};
}

// mismatch count|type|missing|barrier|order: rank 1 does not do as rank 0 does.
void mismatch(Job& job, const Arguments& arguments) {
  Node node(job, backend());
  const std::unique_ptr<Communicator> second = nccl::connect(job);
  const std::string fault = job.is_leader() ? "" : arguments.at(0);
  if (fault == "missing") return;
  if (fault == "barrier") job.barrier();
  if (fault == "order") node.reduce_zeroes(*second, DType::kF32, 100);
  node.reduce_zeroes(*node.communicator, fault == "type" ? DType::kF64 : DType::kF32,
                     fault == "count" ? 99 : 100);
  if (fault != "order") node.reduce_zeroes(*second, DType::kF32, 100);
  node.await();
}

// Rank 1 aborts its communicator and carries on, so NCCL's error is all that rank 0 learns.
void abort_quietly(Job& job, const Arguments& /*arguments*/) {
  try {
    Node node(job, backend());
    if (!job.is_leader()) throw InputError("swallowed");
    node.reduce_zeroes(*node.communicator, DType::kF32, 100);
    node.await();
  } catch (const InputError&) {
    idle();
  }
}

void share_one_gpu(Job& job, const Arguments& /*arguments*/) {
  const Node node(job, {[](const Job&) { return cuda::open_device(0); }, nccl::connect});
}

void reduce_host_memory(Job& job, const Arguments& /*arguments*/) {
  const Node node(job, backend());
  float value = 1;
  node.communicator->all_reduce(host_tensor(&value, 1), *node.stream);
}

// settings NAME...
void print_settings(Job& job, const Arguments& names) {
  const Node node(job, backend());
  for (const std::string& name : names) say(process_environment(name).value_or("unset"));
}

}  // namespace

Scenarios scenarios() {
  Scenarios all = collective_scenarios(backend());
  all.insert({{"mismatch", mismatch},
              {"abort", abort_quietly},
              {"one-gpu", share_one_gpu},
              {"host-memory", reduce_host_memory},
              {"settings", print_settings}});
  return all;
}

}  // namespace trainer::testing
