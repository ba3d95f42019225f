#include "comm/nccl/handles.h"

#include <cuda_runtime_api.h>
#include <unistd.h>

namespace trainer::nccl {

Handles& Handles::instance() {
  static Handles& handles = *new Handles;  // Never destroyed: another thread may be ending the process.
  return handles;
}

// An aborted collective leaves wrong numbers behind, which the caller must never get to use.
std::unique_lock<std::mutex> Handles::enter() {
  std::unique_lock lock(inside_);
  if (!aborting_) return lock;
  lock.unlock();
  while (true) ::pause();
}

ncclResult_t Handles::open(ncclComm_t& comm, const std::function<ncclResult_t()>& create) {
  const std::unique_lock lock = enter();
  if (cudaGetDevice(&device_) != cudaSuccess) return ncclUnhandledCudaError;
  const ncclResult_t result = create();
  if (comm != nullptr) open_.push_back(comm);
  return result;
}

ncclResult_t Handles::close(ncclComm_t comm, ncclResult_t (*destroy)(ncclComm_t)) {
  const std::unique_lock lock = enter();
  std::erase(open_, comm);
  return destroy(comm);
}

ncclResult_t Handles::first_error() {
  const std::unique_lock lock = enter();
  for (ncclComm_t comm : open_) {
    ncclResult_t state = ncclSuccess;
    if (const ncclResult_t query = ncclCommGetAsyncError(comm, &state); query != ncclSuccess) return query;
    if (state != ncclSuccess && state != ncclInProgress) return state;
  }
  return ncclSuccess;
}

// The communicators are aborted in one NCCL group, since the abort of one may wait for a kernel of another.
// The failure that led here is the one to report, so the results are dropped.
void Handles::abort_all() {
  aborting_ = true;
  const std::scoped_lock lock(inside_);
  if (open_.empty()) return;
  // A new thread starts on GPU 0, where NCCL would open a context, although that may be somebody else's GPU.
  static_cast<void>(cudaSetDevice(device_));
  static_cast<void>(ncclGroupStart());
  for (ncclComm_t comm : open_) static_cast<void>(ncclCommAbort(comm));
  static_cast<void>(ncclGroupEnd());
  open_.clear();
}

}  // namespace trainer::nccl
