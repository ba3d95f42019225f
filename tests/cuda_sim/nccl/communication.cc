// NCCL's collectives, transfers and groups, for the uses that the trainer makes of them.
#include <nccl.h>

#include <optional>
#include <utility>
#include <vector>

#include "tests/cuda_sim/nccl/collective.h"
#include "tests/cuda_sim/nccl/exchange.h"
#include "tests/cuda_sim/nccl/handle.h"
#include "tests/cuda_sim/simulator.h"

namespace sim = trainer::cuda_sim;
using sim::CollectiveKind;
using sim::refuse;
using trainer::DType;
using trainer::Tensor;
using trainer::Transfer;

namespace {

struct OpenGroup {
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Transfer> transfers;
};

thread_local std::optional<OpenGroup> open_group;

// Nothing unless it is a known type, and lies in device memory.
std::optional<Tensor> device_tensor(const void* data, size_t count, ncclDataType_t type) {
  for (const auto& [known, dtype] : {std::pair{ncclFloat32, DType::kF32},
                                     {ncclFloat64, DType::kF64},
                                     {ncclBfloat16, DType::kBF16},
                                     {ncclFloat16, DType::kF16},
                                     {ncclInt32, DType::kI32},
                                     {ncclInt64, DType::kI64},
                                     {ncclUint8, DType::kU8}}) {
    const Tensor tensor{nullptr, const_cast<void*>(data), dtype, static_cast<int64_t>(count)};
    if (known == type && count > 0 && sim::is_device_memory(data, tensor.bytes())) return tensor;
  }
  return std::nullopt;
}

ncclResult_t refuse_buffer() {
  return refuse(ncclInvalidArgument, "a buffer is empty or does not lie within device memory");
}

// Half the time, the kernel reaches the stream only through polling.
ncclResult_t launch(ncclComm_t comm, const std::function<void()>& enqueue) {
  const auto rest = [enqueue] {
    enqueue();
    return ncclSuccess;
  };
  return comm->random() % 2 == 0 ? comm->defer(rest) : rest();
}

// `part` is this rank's slice of `whole`, or all of it in an all-reduce; `count` is its size.
ncclResult_t collective(CollectiveKind kind, const void* whole, const void* part, size_t count,
                        ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  if (const ncclResult_t ready = comm->check_ready(); ready != ncclSuccess) return ready;
  if (open_group) return refuse(ncclInvalidUsage, "collectives within a group are not simulated");
  const bool sliced = kind != CollectiveKind::kAllReduce;
  const auto buffer = device_tensor(whole, sliced ? count * comm->group->seats().size() : count, type);
  if (!buffer) return refuse_buffer();
  const auto size = static_cast<int64_t>(count);
  if (part != buffer->slice(sliced ? comm->group->rank() * size : 0, size).data) {
    return refuse(ncclInvalidArgument, "a collective is not exactly in place");
  }
  const bool is_integer = type == ncclInt32 || type == ncclInt64 || type == ncclUint8;
  if (op != ncclSum || (is_integer && kind != CollectiveKind::kAllGather)) {
    return refuse(ncclInvalidArgument, "only floating-point sums are simulated");
  }
  return launch(comm, [=] { sim::enqueue_collective(comm->group, kind, *buffer, stream); });
}

ncclResult_t transfer(Transfer::Way way, const void* data, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  if (const ncclResult_t ready = comm->check_ready(); ready != ncclSuccess) return ready;
  if (!open_group ||
      (open_group->comm != nullptr && (open_group->comm != comm || open_group->stream != stream))) {
    return refuse(ncclInvalidUsage, "only transfers in a group of one communicator and stream are simulated");
  }
  if (peer < 0 || peer >= std::ssize(comm->group->seats()))
    return refuse(ncclInvalidArgument, "no such peer");
  const auto buffer = device_tensor(data, count, type);
  if (!buffer) return refuse_buffer();
  open_group->comm = comm;
  open_group->stream = stream;
  open_group->transfers.push_back({way, peer, *buffer});
  return ncclSuccess;
}

}  // namespace

// The parameters keep the names that nccl.h gives them.
extern "C" {

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return collective(CollectiveKind::kAllReduce, sendbuff, recvbuff, count, datatype, op, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  return collective(CollectiveKind::kReduceScatter, sendbuff, recvbuff, recvcount, datatype, op, comm,
                    stream);
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
  return collective(CollectiveKind::kAllGather, recvbuff, sendbuff, sendcount, datatype, ncclSum, comm,
                    stream);
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return transfer(Transfer::Way::kSend, sendbuff, count, datatype, peer, comm, stream);
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return transfer(Transfer::Way::kReceive, recvbuff, count, datatype, peer, comm, stream);
}

ncclResult_t ncclGroupStart() {
  if (open_group) return refuse(ncclInvalidUsage, "nested groups are not simulated");
  open_group.emplace();
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (!open_group) return refuse(ncclInvalidUsage, "no group is open");
  const OpenGroup group = std::move(*open_group);
  open_group.reset();
  if (group.comm == nullptr) return ncclSuccess;
  return launch(group.comm,
                [group] { sim::enqueue_exchange(group.comm->group, group.transfers, group.stream); });
}

}  // extern "C"
