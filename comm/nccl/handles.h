// Owns this process's NCCL communicators, so that a failing job can abort all of them from any thread.
#pragma once

#include <nccl.h>

#include <atomic>
#include <functional>
#include <mutex>
#include <vector>

namespace trainer::nccl {

// An abort is safe only while no other thread is inside NCCL, so every call of the library goes through here.
class Handles {
 public:
  static Handles& instance();

  // Once `abort_all` has begun, `call`, `open`, `close` and `first_error` never return.
  template <typename Call>
  auto call(const Call& body) {
    const std::unique_lock lock = enter();
    return body();
  }
  // `create` fills in the handle, which is kept even if the result is an error.
  ncclResult_t open(ncclComm_t& comm, const std::function<ncclResult_t()>& create);
  ncclResult_t close(ncclComm_t comm, ncclResult_t (*destroy)(ncclComm_t));
  // Returns the first asynchronous error of any communicator, or ncclSuccess.
  ncclResult_t first_error();

  // Only a process that is about to exit may call this.
  void abort_all();

 private:
  std::unique_lock<std::mutex> enter();

  std::mutex inside_;
  std::atomic<bool> aborting_ = false;
  std::vector<ncclComm_t> open_;
  int device_ = 0;  // The GPU that all the communicators are on.
};

}  // namespace trainer::nccl
