#include "comm/nccl/backend.h"

#include <fmt/format.h>
#include <nccl.h>

#include <chrono>
#include <exception>
#include <thread>
#include <vector>

#include "comm/blocked_signals.h"
#include "comm/group.h"
#include "comm/library_settings.h"
#include "comm/nccl/handles.h"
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

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Job& job, Group group) : job_(job), group_(std::move(group)) {
    const ncclUniqueId id = share_id();
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    const auto create = [&] {
      return ncclCommInitRankConfig(&comm_, group_.size(), id, group_.rank, &config);
    };
    check(settle(handles_.open(comm_, create)), "connect the ranks");
  }

  ~NcclCommunicator() override {
    if (std::uncaught_exceptions() > 0) {
      // The failure that led here is the one to report, so the result is dropped.
      static_cast<void>(handles_.close(comm_, ncclCommAbort));
      return;
    }
    const auto finalize = [&] { return ncclCommFinalize(comm_); };
    check(settle(handles_.call(finalize), Clock::now() + kTimeToFinalize), "shut down");
    if (const ncclResult_t result = handles_.close(comm_, ncclCommDestroy); result != ncclInProgress) {
      check(result, "shut down");
    }
  }

  int rank() const override { return group_.rank; }
  int size() const override { return group_.size(); }

  void all_reduce(const Tensor& buffer, Stream& stream) override {
    if (buffer.empty()) return;
    ensure_summable(buffer);
    start_collective("start an all-reduce", [&] {
      return ncclAllReduce(buffer.data, buffer.data, buffer.size(), type_of(buffer), ncclSum, comm_,
                           cuda::native_stream(stream));
    });
  }

  void reduce_scatter(const Tensor& buffer, Stream& stream) override {
    if (buffer.empty()) return;
    ensure_summable(buffer);
    const Tensor own = own_slice(*this, buffer);
    start_collective("start a reduce-scatter", [&] {
      return ncclReduceScatter(buffer.data, own.data, own.size(), type_of(buffer), ncclSum, comm_,
                               cuda::native_stream(stream));
    });
  }

  void all_gather(const Tensor& buffer, Stream& stream) override {
    if (buffer.empty()) return;
    const Tensor own = own_slice(*this, buffer);
    start_collective("start an all-gather", [&] {
      return ncclAllGather(own.data, buffer.data, own.size(), type_of(buffer), comm_,
                           cuda::native_stream(stream));
    });
  }

  void exchange(std::span<const Transfer> transfers, Stream& stream) override {
    const std::vector<Transfer> rest = copy_own_and_list_rest(*this, transfers, stream);
    if (rest.empty()) return;
    check(settle(handles_.call([&] { return start_group(rest, cuda::native_stream(stream)); })),
          "start an exchange");
  }

  // Spins, as cudaEventSynchronize does: the GPU idles from the moment that the event completes.
  void await(Event& event) override {
    const Pulse::Waiting waiting(job_.pulse(), Wait::kCollective);
    for (;; std::this_thread::yield()) {
      const bool complete =
          event.complete();  // Asked first, since a kernel that gave up completes its event too.
      check(handles_.first_error(), "complete a collective");
      if (complete) return;
    }
  }

 private:
  ncclUniqueId share_id() {
    ncclUniqueId id{};
    if (group_.rank == 0) check(handles_.call([&] { return ncclGetUniqueId(&id); }), "create an id");
    const std::vector<std::string> ids = job_.all_gather({id.internal, sizeof(id.internal)});
    ids[group_.members.front()].copy(id.internal, sizeof(id.internal));
    return id;
  }

  template <typename Call>
  void start_collective(const char* action, const Call& call) {
    job_.pulse().count_collective(group_.number);
    check(settle(handles_.call(call)), action);
  }

  ncclResult_t start_group(const std::vector<Transfer>& transfers, cudaStream_t stream) const {
    if (const ncclResult_t result = ncclGroupStart(); result != ncclSuccess) return result;
    ncclResult_t error = ncclSuccess;
    for (const auto& [way, peer, buffer] : transfers) {
      const ncclResult_t result =
          way == Transfer::Way::kSend
              ? ncclSend(buffer.data, buffer.size(), type_of(buffer), peer, comm_, stream)
              : ncclRecv(buffer.data, buffer.size(), type_of(buffer), peer, comm_, stream);
      if (error == ncclSuccess && result != ncclInProgress) error = result;
    }
    const ncclResult_t end = ncclGroupEnd();
    return error != ncclSuccess ? error : end;
  }

  // Polls until a call has taken effect. Before that its kernel is not on the stream, and an event
  // recorded there would pass it.
  ncclResult_t settle(ncclResult_t result, Clock::time_point deadline = Clock::time_point::max()) const {
    const Pulse::Waiting waiting(job_.pulse(), Wait::kCollective);
    while (result == ncclInProgress && Clock::now() < deadline) {
      const ncclResult_t query = handles_.call([&] { return ncclCommGetAsyncError(comm_, &result); });
      if (query != ncclSuccess) return query;
      if (result == ncclInProgress) std::this_thread::yield();
    }
    return result;
  }

  void check(ncclResult_t result, const char* action) {
    if (result == ncclSuccess) return;
    const std::string message = handles_.call([&] {
      const std::string_view detail = ncclGetLastError(nullptr);
      return fmt::format("NCCL cannot {}: {}{}{}", action, ncclGetErrorString(result),
                         detail.empty() ? "" : ": ", detail);
    });
    const bool may_be_remote =
        result == ncclRemoteError || result == ncclSystemError || result == ncclInternalError;
    if (may_be_remote) job_.wait_for_root_cause();
    // Not thrown: freeing GPU memory would wait for a stuck kernel. The job aborts once its peers know.
    job_.fail(ExitStatus::kFailed, message);
  }

  Job& job_;
  Group group_;
  Handles& handles_ = Handles::instance();
  ncclComm_t comm_ = nullptr;
};

}  // namespace

std::unique_ptr<Communicator> connect(Job& job, int color) {
  configure(job.launch());
  job.on_abort([] { Handles::instance().abort_all(); });
  const BlockedSignals blocked;
  return std::make_unique<NcclCommunicator>(job, form_group(job, color));
}

}  // namespace trainer::nccl
