#include "comm/ucc/context.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <memory>
#include <thread>
#include <vector>

namespace trainer::ucc {
namespace {

// Polling shares processors with compute. A short wait only yields; a long one, for a slower rank, naps for a
// growing time, which stays a small share of the wait.
constexpr std::chrono::microseconds kTimeToYield(500);
constexpr std::chrono::microseconds kNap(50);
constexpr std::chrono::microseconds kLongestNap(2000);
constexpr int kWaitPerNap = 32;
constexpr std::chrono::milliseconds kTendingPeriod(20);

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

Context::Context(Job& job, Group group)
    : job_(job), group_(std::move(group)), ucc_(load_library(job.launch().on_one_host())) {
  open_library();
  open_context();
  if (group_.size() == 1) return;
  open_team();
  tender_ = std::jthread([this](const std::stop_token& stop) { tend(stop); });
}

// A failure ends the job without an exception, because the waiting thread may be waiting for another team.
void Context::check(ucc_status_t status, const char* action) const {
  const std::optional<std::string> logged = logged_error();
  if (status == UCC_OK && !logged) return;
  job_.wait_for_root_cause();
  job_.fail(
      ExitStatus::kFailed,
      fmt::format("UCC cannot {}: {}; check UCX_TLS and the limits on shared memory (`ipcs -l`), or set "
                  "UCC_LOG_LEVEL=debug to see more",
                  action, logged ? *logged : ucc_.status_string(status)));
}

// UCX may complete a send whose last bytes it still holds, and moves them only when it is called.
void Context::tend(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::this_thread::sleep_for(kTendingPeriod);
    const std::unique_lock lock(in_use_, std::try_to_lock);
    if (lock.owns_lock() && !broken_) check(ucc_.context_progress(context_), "reach the other ranks");
  }
}

template <typename Test>
ucc_status_t Context::drive(const Test& test) {
  const auto start = std::chrono::steady_clock::now();
  ucc_status_t status = test();
  while (status > UCC_OK) {
    if (stopped_) throw Error("the communicator was closed during a collective");
    check(ucc_.context_progress(context_), "reach the other ranks");
    status = test();
    if (status <= UCC_OK) break;
    const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start;
    if (waited < kTimeToYield) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(
          std::clamp<std::chrono::nanoseconds>(waited / kWaitPerNap, kNap, kLongestNap));
    }
  }
  return status;
}

void Context::open_library() {
  ucc_lib_config_h config = nullptr;
  check(ucc_.lib_config_read(nullptr, nullptr, &config), "read its settings");
  const std::unique_ptr<ucc_lib_config, decltype(ucc_.lib_config_release)> owner(config,
                                                                                 ucc_.lib_config_release);
  // The thread that opens the team is not the one that drives it.
  const ucc_lib_params_t params{.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE, .thread_mode = UCC_THREAD_MULTIPLE};
  check(ucc_.init_version(UCC_API_MAJOR, UCC_API_MINOR, &params, config, &library_), "start");
}

void Context::open_context() {
  ucc_context_config_h config = nullptr;
  check(ucc_.context_config_read(library_, nullptr, &config), "read its context's settings");
  const std::unique_ptr<ucc_context_config, decltype(ucc_.context_config_release)> owner(
      config, ucc_.context_config_release);
  const ucc_context_params_t params{.mask = UCC_CONTEXT_PARAM_FIELD_OOB, .oob = exchange_through(job_)};
  check(ucc_.context_create(library_, &params, config, &context_), "create a context");
}

// Given its members and an id, a team needs no exchange of its own.
void Context::open_team() {
  ucc_team_params_t params{};
  params.mask = UCC_TEAM_PARAM_FIELD_EP | UCC_TEAM_PARAM_FIELD_EP_RANGE | UCC_TEAM_PARAM_FIELD_EP_MAP |
                UCC_TEAM_PARAM_FIELD_ID;
  params.ep = group_.rank;
  params.ep_range = UCC_COLLECTIVE_EP_RANGE_CONTIG;
  params.ep_map.type = UCC_EP_MAP_ARRAY;
  params.ep_map.ep_num = group_.members.size();
  params.ep_map.array = {group_.members.data(), sizeof(int)};
  params.id = 1;
  check(ucc_.team_create_post(&context_, 1, &params, &team_), "create a team");
  check(drive([&] { return ucc_.team_create_test(team_); }), "create a team");
}

void Context::run(std::span<ucc_coll_args_t> operations, const char* action) {
  const std::scoped_lock lock(in_use_);
  if (stopped_) throw Error("the communicator was closed before a collective");
  const HeartbeatTracker::Waiting waiting(job_.heartbeat(), Wait::kCollective);
  std::vector<ucc_coll_req_h> requests(operations.size());
  // The context counts as broken until the requests are freed, and one that is in flight cannot be freed.
  broken_ = true;
  for (size_t index = 0; index < operations.size(); ++index) {
    check(ucc_.collective_init(&operations[index], &requests[index], team_), action);
    check(ucc_.collective_post(requests[index]), action);
  }
  for (ucc_coll_req_h request : requests) {
    check(drive([&] { return ucc_collective_test(request); }), action);
    check(ucc_.collective_finalize(request), action);
  }
  broken_ = false;
}

void Context::stop() {
  stopped_ = true;
  const std::scoped_lock wait_for_collective(in_use_);
}

void Context::close() {
  stop();
  ensure(!broken_, "a communicator was closed while a collective ran");
  job_.barrier();  // A peer may still need bytes that the progress thread, `tender_`, has yet to send.
  tender_ = {};
  ucc_status_t status = team_ != nullptr ? UCC_INPROGRESS : UCC_OK;
  while (status == UCC_INPROGRESS) status = ucc_.team_destroy(team_);
  check(status, "destroy a team");
  check(ucc_.context_destroy(context_), "destroy a context");
  check(ucc_.finalize(library_), "shut down");
}

}  // namespace trainer::ucc
