// The part of NCCL that the trainer calls, for non-blocking communicators, linked in place of libnccl.
#include <cuda_runtime_api.h>
#include <fmt/format.h>
#include <nccl.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <random>

#include "tests/cuda_sim/nccl/all_reduce.h"
#include "tests/cuda_sim/simulator.h"

namespace sim = trainer::cuda_sim;
using trainer::DType;

// What an ncclComm_t points to.
struct ncclComm {
  std::shared_ptr<sim::Group> group;
  std::mt19937_64 random;
  // The rest of a call that returned ncclInProgress. Only polling runs it, until it returns something else.
  std::function<ncclResult_t()> deferred;
  ncclResult_t state = ncclSuccess;
};

namespace {

std::string last_error;
int open_communicators = 0;

ncclResult_t refuse(ncclResult_t result, const std::string& reason) {
  last_error = reason;
  return result;
}

ncclResult_t defer(ncclComm_t comm, std::function<ncclResult_t()> rest) {
  comm->deferred = std::move(rest);
  return comm->state = ncclInProgress;
}

ncclResult_t check_ready(ncclComm_t comm) {
  if (comm->state == ncclInProgress) return refuse(ncclInvalidArgument, "the last call is still in progress");
  if (comm->group->own().presence != sim::Presence::kJoined) {
    return refuse(ncclInvalidArgument, "the communicator has been finalized");
  }
  return comm->state;
}

ncclResult_t check_members(const sim::Group& group) {
  for (const sim::Seat& seat : group.seats()) {
    if (seat.presence == sim::Presence::kExpected) return ncclInProgress;
    if (seat.group_size != group.own().group_size)
      return refuse(ncclInvalidUsage, "the ranks differ on nranks");
    if (&seat != &group.own() && seat.device == group.own().device) {
      return refuse(ncclInvalidUsage, fmt::format("Duplicate GPU detected: device {}", seat.device));
    }
  }
  return ncclSuccess;
}

bool has_lost_peer(const sim::Group& group) {
  return group.unfinished_operations > 0 && std::ranges::any_of(group.seats(), [&](const sim::Seat& seat) {
           return seat.presence == sim::Presence::kAborted && seat.pieces_summed < group.own().pieces_offered;
         });
}

bool launch_order_is_implicit() {
  const char* setting = std::getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
  return setting != nullptr && std::string_view(setting) == "1";
}

ncclResult_t close(ncclComm_t comm) {
  delete comm;
  --open_communicators;
  return ncclSuccess;
}

}  // namespace

// The parameters keep the names that nccl.h gives them.
extern "C" {

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited" : "refused by the simulator";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_error.c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) try {
  *uniqueId = {};
  sim::Group::create().copy(uniqueId->internal, sizeof(uniqueId->internal) - 1);
  return ncclSuccess;
} catch (const trainer::Error& error) {
  return refuse(ncclSystemError, error.what());
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config) try {
  int device = 0;
  if (cudaGetDevice(&device) != cudaSuccess) return ncclUnhandledCudaError;
  if (rank < 0 || rank >= nranks || nranks > sim::kMostRanks) {
    return refuse(ncclInvalidArgument, fmt::format("rank {} of {} is out of range", rank, nranks));
  }
  if (config == nullptr || config->size != sizeof(*config) || config->blocking != 0) {
    return refuse(ncclInvalidArgument, "the config must be initialised and non-blocking");
  }
  if (open_communicators > 0 && !launch_order_is_implicit()) {
    return refuse(ncclInvalidUsage, "two communicators can deadlock without NCCL_LAUNCH_ORDER_IMPLICIT=1");
  }
  const auto group = std::make_shared<sim::Group>(commId.internal, rank, nranks, device);
  *comm = new ncclComm{group, std::mt19937_64(sim::settings().seed + rank)};
  ++open_communicators;
  return defer(*comm, [group] { return check_members(*group); });
} catch (const trainer::Error& error) {
  return refuse(ncclSystemError, error.what());
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  if (comm->state == ncclInProgress && comm->random() % 2 == 0) comm->state = comm->deferred();
  if (comm->state == ncclSuccess && has_lost_peer(*comm->group)) {
    comm->state = refuse(ncclRemoteError, "a peer aborted its communicator");
  }
  *asyncError = comm->state;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  if (const ncclResult_t ready = check_ready(comm); ready != ncclSuccess) return ready;
  if (op != ncclSum || (datatype != ncclFloat32 && datatype != ncclFloat64)) {
    return refuse(ncclInvalidArgument, "only sums of fp32 and fp64 are simulated");
  }
  const DType dtype = datatype == ncclFloat32 ? DType::kF32 : DType::kF64;
  const trainer::Tensor source{nullptr, const_cast<void*>(sendbuff), dtype, static_cast<int64_t>(count)};
  const trainer::Tensor destination{nullptr, recvbuff, dtype, source.rows};
  if (!sim::is_device_memory(sendbuff, source.bytes()) || !sim::is_device_memory(recvbuff, source.bytes())) {
    return refuse(ncclInvalidArgument, "a buffer does not lie within device memory");
  }
  const auto launch = [=] {
    sim::enqueue_all_reduce(comm->group, source, destination, stream);
    return ncclSuccess;
  };
  return comm->random() % 2 == 0 ? defer(comm, launch) : launch();
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  if (const ncclResult_t ready = check_ready(comm); ready != ncclSuccess) return ready;
  return defer(comm, [group = comm->group] {
    if (group->unfinished_operations > 0) return ncclInProgress;
    group->own().presence = sim::Presence::kFinalized;
    return ncclSuccess;
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm->group->own().presence == sim::Presence::kFinalized) return close(comm);
  return refuse(ncclInvalidUsage, "a communicator must be finalized, and polled, before it is destroyed");
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->group->own().presence = sim::Presence::kAborted;
  return close(comm);
}

}  // extern "C"
