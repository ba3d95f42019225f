#include "comm/ucc/team.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <memory>
#include <thread>

namespace trainer::ucc {
namespace {

// Polling shares processors with compute. A short wait only yields; a long one, for a slower rank, naps.
constexpr std::chrono::microseconds kTimeToYield(2000);
constexpr std::chrono::microseconds kNap(100);

// UCC exchanges addresses through an all-gather that we supply. It gets a thread because UCC must keep
// serving its peers while it waits.
using Exchange = std::future<void>;

ucc_status_t start_exchange(void* own, void* all, size_t size, void* job, void** request) noexcept {
  *request =
      std::make_unique<Exchange>(std::async(std::launch::async, [=] {
        auto* next = static_cast<char*>(all);
        for (const std::string& part : static_cast<Job*>(job)->all_gather({static_cast<char*>(own), size})) {
          ensure(part.size() == size, "the ranks' UCC addresses differ in size");
          next = std::ranges::copy(part, next).out;
        }
      })).release();
  return UCC_OK;
}

ucc_status_t test_exchange(void* request) noexcept {
  Exchange& exchange = *static_cast<Exchange*>(request);
  if (exchange.valid() && exchange.wait_for(kNap) != std::future_status::ready) return UCC_INPROGRESS;
  try {
    if (exchange.valid()) exchange.get();
    return UCC_OK;
  } catch (const std::exception&) {
    return UCC_ERR_INVALID_PARAM;
  }
}

ucc_status_t free_exchange(void* request) noexcept {
  delete static_cast<Exchange*>(request);
  return UCC_OK;
}

ucc_oob_coll_t exchange_through(Job& job) {
  return {start_exchange,
          test_exchange,
          free_exchange,
          &job,
          static_cast<uint32_t>(job.size()),
          static_cast<uint32_t>(job.rank())};
}

}  // namespace

Team::Team(Job& job) : job_(job), ucc_(load_library(job.launch().on_one_host())) {
  open_library();
  open_context();
  open_team();
}

void Team::check(ucc_status_t status, const char* action) const {
  if (status == UCC_OK) return;
  job_.wait_for_root_cause();
  throw Error(
      fmt::format("UCC cannot {}: {}; UCC_LOG_LEVEL=debug shows more", action, ucc_.status_string(status)));
}

template <typename Test>
ucc_status_t Team::drive(const Test& test) {
  const auto start = std::chrono::steady_clock::now();
  ucc_status_t status = test();
  while (status > UCC_OK) {
    if (stopped_) throw Error("the communicator was closed during a collective");
    check(ucc_.context_progress(context_), "reach the other ranks");
    status = test();
    if (status <= UCC_OK) break;
    if (std::chrono::steady_clock::now() - start < kTimeToYield) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(kNap);
    }
  }
  return status;
}

void Team::open_library() {
  ucc_lib_config_h config = nullptr;
  check(ucc_.lib_config_read(nullptr, nullptr, &config), "read its settings");
  const std::unique_ptr<ucc_lib_config, decltype(ucc_.lib_config_release)> owner(config,
                                                                                 ucc_.lib_config_release);
  // The thread that opens the team is not the one that drives it.
  const ucc_lib_params_t params{.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE, .thread_mode = UCC_THREAD_MULTIPLE};
  check(ucc_.init_version(UCC_API_MAJOR, UCC_API_MINOR, &params, config, &library_), "start");
}

void Team::open_context() {
  ucc_context_config_h config = nullptr;
  check(ucc_.context_config_read(library_, nullptr, &config), "read its context's settings");
  const std::unique_ptr<ucc_context_config, decltype(ucc_.context_config_release)> owner(
      config, ucc_.context_config_release);
  const ucc_context_params_t params{.mask = UCC_CONTEXT_PARAM_FIELD_OOB, .oob = exchange_through(job_)};
  check(ucc_.context_create(library_, &params, config, &context_), "create a context");
}

void Team::open_team() {
  const ucc_team_params_t params{
      .mask = UCC_TEAM_PARAM_FIELD_OOB | UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE,
      .ep = static_cast<uint64_t>(job_.rank()),
      .ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG,
      .oob = exchange_through(job_)};
  check(ucc_.team_create_post(&context_, 1, &params, &team_), "create a team");
  check(drive([&] { return ucc_.team_create_test(team_); }), "create a team");
}

void Team::all_reduce(const Tensor& buffer) {
  const std::scoped_lock lock(in_use_);
  const int64_t piece = kPieceBytes / size_of(buffer.dtype);
  for (int64_t first = 0; first < buffer.size(); first += piece) {
    if (stopped_) throw Error("the communicator was closed before a collective");
    all_reduce_piece(buffer.slice(first, std::min(piece, buffer.size() - first)));
  }
}

void Team::all_reduce_piece(const Tensor& piece) {
  const ucc_coll_buffer_info_t data{piece.data, static_cast<ucc_count_t>(piece.size()),
                                    piece.dtype == DType::kF32 ? UCC_DT_FLOAT32 : UCC_DT_FLOAT64,
                                    UCC_MEMORY_TYPE_HOST};
  ucc_coll_args_t args{.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                       .coll_type = UCC_COLL_TYPE_ALLREDUCE,
                       .src = {.info = data},
                       .dst = {.info = data},
                       .op = UCC_OP_SUM,
                       .flags = UCC_COLL_ARGS_FLAG_IN_PLACE};
  ucc_coll_req_h request = nullptr;
  broken_ = true;  // Until the request is freed; one that is in flight cannot be.
  check(ucc_.collective_init(&args, &request, team_), "prepare an all-reduce");
  check(ucc_.collective_post(request), "start an all-reduce");
  check(drive([&] { return ucc_collective_test(request); }), "complete an all-reduce");
  check(ucc_.collective_finalize(request), "free an all-reduce");
  broken_ = false;
}

void Team::abandon() {
  stopped_ = true;
  const std::scoped_lock wait_for_collective(in_use_);
}

void Team::close() {
  abandon();
  if (broken_) return;
  ucc_status_t status = UCC_INPROGRESS;
  while (status == UCC_INPROGRESS) status = ucc_.team_destroy(team_);
  check(status, "destroy a team");
  check(ucc_.context_destroy(context_), "destroy a context");
  check(ucc_.finalize(library_), "shut down");
}

}  // namespace trainer::ucc
