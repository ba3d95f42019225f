#include "comm/nccl/backend.h"

#include <fmt/format.h>
#include <nccl.h>

#include <chrono>
#include <exception>
#include <thread>

#include "comm/library_settings.h"
#include "cuda/stream.h"

namespace trainer::nccl {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kTimeToFinalize(30);

void configure(const Launch& launch) {
  force_setting("NCCL_LAUNCH_ORDER_IMPLICIT", "1");
  force_setting("NCCL_COMM_BLOCKING", "0");  // It would override the config, and make an abort unsafe.
  // It would give all jobs one address.
  ensure(::unsetenv("NCCL_COMM_ID") == 0, "cannot unset NCCL_COMM_ID");
  if (launch.on_one_host()) default_setting("NCCL_SOCKET_IFNAME", "lo");
}

class NcclCommunicator final : public Communicator {
 public:
  explicit NcclCommunicator(Job& job) : job_(job) {
    const ncclUniqueId id = share_id();
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t comm = nullptr;
    const ncclResult_t result = ncclCommInitRankConfig(&comm, job.size(), id, job.rank(), &config);
    comm_.reset(comm);
    check(settle(result), "connect the ranks");
  }

  // While an exception unwinds, the handle's owner aborts it instead.
  ~NcclCommunicator() override {
    if (std::uncaught_exceptions() > 0) return;
    const ncclResult_t flushed = settle(ncclCommFinalize(comm_.get()), Clock::now() + kTimeToFinalize);
    if (flushed != ncclSuccess) job_.fail(ExitStatus::kFailed, describe(flushed, "shut down"));
    const ncclResult_t result = ncclCommDestroy(comm_.release());
    if (result != ncclSuccess && result != ncclInProgress) {
      job_.fail(ExitStatus::kFailed, describe(result, "shut down"));
    }
  }

  int rank() const override { return job_.rank(); }
  int size() const override { return job_.size(); }

  void all_reduce(const Tensor& buffer, Stream& stream) override {
    ensure(buffer.dtype == DType::kF32 || buffer.dtype == DType::kF64, "an all-reduce takes fp32 or fp64");
    if (buffer.empty()) return;
    const ncclDataType_t type = buffer.dtype == DType::kF32 ? ncclFloat32 : ncclFloat64;
    check(settle(ncclAllReduce(buffer.data, buffer.data, static_cast<size_t>(buffer.size()), type, ncclSum,
                               comm_.get(), cuda::native_stream(stream))),
          "start an all-reduce");
  }

  // Spins, as cudaEventSynchronize does: the GPU idles from the moment that the event completes.
  void await(Event& event) override {
    while (!event.complete()) {
      check(settle(ncclInProgress), "complete a collective");
      std::this_thread::yield();
    }
    check(settle(ncclInProgress), "complete a collective");  // A kernel that gave up completes its event too.
  }

 private:
  struct Abort {
    // The failure that led here is the one to report, so the result is dropped.
    void operator()(ncclComm_t comm) const { static_cast<void>(ncclCommAbort(comm)); }
  };

  ncclUniqueId share_id() {
    ncclUniqueId id{};
    if (job_.is_leader()) check(ncclGetUniqueId(&id), "create an id");
    job_.broadcast({id.internal, sizeof(id.internal)}).copy(id.internal, sizeof(id.internal));
    return id;
  }

  // Polls until a call has taken effect. Before that its kernel is not on the stream, and an event
  // recorded there would pass it.
  ncclResult_t settle(ncclResult_t result, Clock::time_point deadline = Clock::time_point::max()) const {
    while (result == ncclInProgress && Clock::now() < deadline) {
      const ncclResult_t query = ncclCommGetAsyncError(comm_.get(), &result);
      if (query != ncclSuccess) return query;
      if (result == ncclInProgress) std::this_thread::yield();
    }
    return result;
  }

  static std::string describe(ncclResult_t result, const char* action) {
    const std::string_view detail = ncclGetLastError(nullptr);
    return fmt::format("NCCL cannot {}: {}{}{}", action, ncclGetErrorString(result),
                       detail.empty() ? "" : ": ", detail);
  }

  void check(ncclResult_t result, const char* action) {
    if (result == ncclSuccess) return;
    const std::string message = describe(result, action);
    const bool may_be_remote =
        result == ncclRemoteError || result == ncclSystemError || result == ncclInternalError;
    if (may_be_remote) job_.wait_for_root_cause();
    // Not thrown: freeing GPU memory would wait for a stuck kernel, and an abort for peers that know nothing
    // yet.
    job_.fail(ExitStatus::kFailed, message);
  }

  Job& job_;
  std::unique_ptr<ncclComm, Abort> comm_;
};

}  // namespace

std::unique_ptr<Communicator> connect(Job& job) {
  configure(job.launch());
  return std::make_unique<NcclCommunicator>(job);
}

}  // namespace trainer::nccl
