#include "comm/nccl/backend.h"

#include <fmt/format.h>
#include <nccl.h>

#include <chrono>
#include <exception>
#include <thread>
#include <vector>

#include "comm/group.h"
#include "comm/library_settings.h"
#include "comm/operands.h"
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

ncclDataType_t type_of(const Tensor& buffer) {
  switch (buffer.dtype) {
    case DType::kF32:
      return ncclFloat32;
    case DType::kBF16:
      return ncclBfloat16;
    case DType::kF16:
      return ncclFloat16;
    case DType::kF64:
      return ncclFloat64;
    case DType::kI32:
      return ncclInt32;
    case DType::kI64:
      return ncclInt64;
    case DType::kU8:
      break;
  }
  return ncclUint8;
}

class NcclCommunicator;

std::vector<NcclCommunicator*>& open_communicators() {
  static std::vector<NcclCommunicator*> all;
  return all;
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Job& job, Group group) : job_(job), group_(std::move(group)) {
    const ncclUniqueId id = share_id();
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t comm = nullptr;
    const ncclResult_t result = ncclCommInitRankConfig(&comm, size(), id, rank(), &config);
    comm_.reset(comm);
    check(settle(result), "connect the ranks");
    open_communicators().push_back(this);
  }

  // While an exception unwinds, the handle's owner aborts it instead.
  ~NcclCommunicator() override {
    std::erase(open_communicators(), this);
    if (std::uncaught_exceptions() > 0) return;
    const ncclResult_t flushed = settle(ncclCommFinalize(comm_.get()), Clock::now() + kTimeToFinalize);
    if (flushed != ncclSuccess) job_.fail(ExitStatus::kFailed, describe(flushed, "shut down"));
    const ncclResult_t result = ncclCommDestroy(comm_.release());
    if (result != ncclSuccess && result != ncclInProgress) {
      job_.fail(ExitStatus::kFailed, describe(result, "shut down"));
    }
  }

  int rank() const override { return group_.rank; }
  int size() const override { return group_.size(); }

  void all_reduce(const Tensor& buffer, Stream& stream) override {
    if (buffer.empty()) return;
    ensure_summable(buffer);
    check(settle(ncclAllReduce(buffer.data, buffer.data, buffer.size(), type_of(buffer), ncclSum, comm_.get(),
                               cuda::native_stream(stream))),
          "start an all-reduce");
  }

  void reduce_scatter(const Tensor& buffer, Stream& stream) override {
    if (buffer.empty()) return;
    ensure_summable(buffer);
    const Tensor own = own_slice(*this, buffer);
    check(settle(ncclReduceScatter(buffer.data, own.data, own.size(), type_of(buffer), ncclSum, comm_.get(),
                                   cuda::native_stream(stream))),
          "start a reduce-scatter");
  }

  void all_gather(const Tensor& buffer, Stream& stream) override {
    if (buffer.empty()) return;
    const Tensor own = own_slice(*this, buffer);
    check(settle(ncclAllGather(own.data, buffer.data, own.size(), type_of(buffer), comm_.get(),
                               cuda::native_stream(stream))),
          "start an all-gather");
  }

  void exchange(std::span<const Transfer> transfers, Stream& stream) override {
    const std::vector<Transfer> rest = copy_own_and_list_rest(*this, transfers, stream);
    if (rest.empty()) return;
    cudaStream_t native = cuda::native_stream(stream);
    check(ncclGroupStart(), "start an exchange");
    for (const auto& [way, peer, buffer] : rest) {
      const ncclResult_t result =
          way == Transfer::Way::kSend
              ? ncclSend(buffer.data, buffer.size(), type_of(buffer), peer, comm_.get(), native)
              : ncclRecv(buffer.data, buffer.size(), type_of(buffer), peer, comm_.get(), native);
      if (result != ncclInProgress) check(result, "start an exchange");
    }
    check(settle(ncclGroupEnd()), "start an exchange");
  }

  // Spins, as cudaEventSynchronize does: the GPU idles from the moment that the event completes.
  void await(Event& event) override {
    for (;; std::this_thread::yield()) {
      const bool complete =
          event.complete();  // Asked first, since a kernel that gave up completes its event too.
      for (NcclCommunicator* open : open_communicators()) {
        check(open->settle(ncclInProgress), "complete a collective");
      }
      if (complete) return;
    }
  }

 private:
  struct Abort {
    // The failure that led here is the one to report, so the result is dropped.
    void operator()(ncclComm_t comm) const { static_cast<void>(ncclCommAbort(comm)); }
  };

  ncclUniqueId share_id() {
    ncclUniqueId id{};
    if (rank() == 0) check(ncclGetUniqueId(&id), "create an id");
    job_.all_gather({id.internal, sizeof(id.internal)})[group_.members[0]].copy(id.internal,
                                                                                sizeof(id.internal));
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
  Group group_;
  std::unique_ptr<ncclComm, Abort> comm_;
};

}  // namespace

std::unique_ptr<Communicator> connect(Job& job, int color) {
  configure(job.launch());
  return std::make_unique<NcclCommunicator>(job, form_group(job, color));
}

}  // namespace trainer::nccl
