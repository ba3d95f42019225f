// Scenarios for collectives between simulated GPUs.
#include <nccl.h>

#include <set>
#include <thread>

#include "comm/collectives/warm_up.h"
#include "comm/nccl/backend.h"
#include "cuda/backend.h"
#include "cuda/stream.h"
#include "tests/comm/collective_scenarios.h"
#include "tests/cuda_sim/simulator.h"

namespace trainer::testing {
namespace {

Backend backend() {
  return {[](const Job& job) { return cuda::open_device(job.rank()); }, nccl::connect};
}

// A first use would wait on the host, before the fault could show on the stream.
void connect_all(Node& node, Communicator& communicator) {
  warm_up(*node.device, communicator, {kMebibyte, true, Workload::Neighbours::kInRing});
}

// mismatch count|type|kind|missing|barrier|order: rank 1 does not do as rank 0 does.
void mismatch(Job& job, const Arguments& arguments) {
  Node node(job, backend());
  const std::unique_ptr<Communicator> second = nccl::connect(job);
  connect_all(node, *node.communicator);
  connect_all(node, *second);
  const std::string fault = job.is_leader() ? "" : arguments.at(0);
  if (fault == "missing") return;
  if (fault == "barrier") job.barrier();
  const Buffer memory = node.device->allocate(400, MemoryKind::kDevice);
  if (fault == "kind") node.communicator->all_gather(memory.view(DType::kF32, 100), *node.stream);
  if (fault == "order") node.reduce_zeroes(*second, DType::kF32, 100);
  node.reduce_zeroes(*node.communicator, fault == "type" ? DType::kF64 : DType::kF32,
                     fault == "count" ? 99 : 100);
  if (fault != "order") node.reduce_zeroes(*second, DType::kF32, 100);
  node.await();
}

// transfer count|type|both-send|collective: rank 1 does not receive what rank 0 sends.
void mismatch_transfer(Job& job, const Arguments& arguments) {
  Node node(job, backend());
  connect_all(node, *node.communicator);
  const std::string fault = job.is_leader() ? "" : arguments.at(0);
  const Buffer memory = node.device->allocate(400, MemoryKind::kDevice);
  const Transfer transfer{
      job.is_leader() || fault == "both-send" ? Transfer::Way::kSend : Transfer::Way::kReceive,
      1 - job.rank(), memory.view(fault == "type" ? DType::kI32 : DType::kF32, fault == "count" ? 99 : 100)};
  if (fault == "collective") node.reduce_zeroes(*node.communicator, DType::kF32, 100);
  node.communicator->exchange({&transfer, 1}, *node.stream);
  node.await();
}

// Each of four ranks waits for the next, on a communicator that only those two share.
void wait_in_a_ring(Job& job, const Arguments& /*arguments*/) {
  Node node(job, backend());
  const auto even = nccl::connect(job, job.rank() / 2);
  const auto odd = nccl::connect(job, (job.rank() + 1) % 4 / 2);
  connect_all(node, *even);
  connect_all(node, *odd);
  node.reduce_zeroes(job.rank() % 2 == 0 ? *even : *odd, DType::kF32, 100);
  node.reduce_zeroes(job.rank() % 2 == 0 ? *odd : *even, DType::kF32, 100);
  node.await();
}

// Rank 1 aborts its communicator and carries on, so NCCL's error is all that rank 0 learns.
void abort_quietly(Job& job, const Arguments& /*arguments*/) {
  try {
    Node node(job, backend());
    connect_all(node, *node.communicator);
    if (!job.is_leader()) throw InputError("swallowed");
    node.reduce_zeroes(*node.communicator, DType::kF32, 100);
    node.await();
  } catch (const InputError&) {
    idle();
  }
}

// The same, on a communicator that rank 0 does not await.
void abort_other(Job& job, const Arguments& /*arguments*/) {
  Node node(job, backend());
  try {
    const auto other = nccl::connect(job);
    connect_all(node, *other);
    if (!job.is_leader()) throw InputError("swallowed");
    node.reduce_zeroes(*other, DType::kF32, 100);
    node.await();
  } catch (const InputError&) {
    idle();
  }
}

// A kernel of rank 1 never ends.
void hang_gpu(Job& job, const Arguments& /*arguments*/) {
  Node node(job, backend());
  if (!job.is_leader()) cuda_sim::enqueue_polled(cuda::native_stream(*node.stream), [] { return false; });
  node.reduce_zeroes(*node.communicator, DType::kF32, 100);
  node.await();
}

void share_one_gpu(Job& job, const Arguments& /*arguments*/) {
  const Node node(job, {[](const Job&) { return cuda::open_device(0); }, nccl::connect});
}

void reduce_host_memory(Job& job, const Arguments& /*arguments*/) {
  const Node node(job, backend());
  float value = 1;
  node.communicator->all_reduce(host_tensor(&value, 1), *node.stream);
}

// Rank 0 makes its first call, and rank 1 would make its own only once that had returned.
void wait_for_first_call(Job& job, const Arguments& /*arguments*/) {
  Node node(job, backend());
  if (!job.is_leader()) job.barrier();
  node.reduce_zeroes(*node.communicator, DType::kF32, 100);
  if (job.is_leader()) job.barrier();
  node.await();
}

// Prints the different sums that the elements of one all-reduce get from the same three terms.
void print_sums(Job& job, const Arguments& /*arguments*/) {
  Node node(job, backend());
  std::vector<float> values(60, std::array{1.0F, 0x1p24F, -0x1p24F}.at(job.rank()));
  const Buffer memory = node.device->allocate(240, MemoryKind::kDevice);
  node.stream->copy(host_tensor(values.data(), 60), memory.bytes());
  node.communicator->all_reduce(memory.view(DType::kF32, 60), *node.stream);
  node.stream->copy(memory.bytes(), host_tensor(values.data(), 60));
  node.await();
  for (const float sum : std::set(values.begin(), values.end())) {
    if (job.is_leader()) say(std::to_string(static_cast<int>(sum)));
  }
}

// A new thread ends a group of NCCL's without having chosen a GPU.
void group_on_new_thread(Job& job, const Arguments& /*arguments*/) {
  const Node node(job, backend());
  std::thread([] {
    expect(ncclGroupStart() == ncclSuccess && ncclGroupEnd() != ncclSuccess, "a refusal");
  }).join();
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
              {"transfer", mismatch_transfer},
              {"ring", wait_in_a_ring},
              {"abort", abort_quietly},
              {"abort-other", abort_other},
              {"hung-gpu", hang_gpu},
              {"one-gpu", share_one_gpu},
              {"host-memory", reduce_host_memory},
              {"first-call", wait_for_first_call},
              {"sums", print_sums},
              {"new-thread", group_on_new_thread},
              {"settings", print_settings}});
  return all;
}

}  // namespace trainer::testing
