// Scenarios for the launcher and the control channel.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <thread>

#include "comm/job/device_binding.h"
#include "tests/comm/probe.h"

namespace trainer::testing {
namespace {

bool is_rank(const Job& job, const std::string& rank) {
  return rank == "all" || std::stoi(rank) == job.rank();
}

// The probe's alarm is the deadline.
void wait_until_reaped(const std::string& pid) {
  while (::kill(std::stoi(pid), 0) == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

void record_failures(Job& job) {
  job.set_phase("training");
  job.on_failure([](ExitStatus status, const std::string& message) {
    say(fmt::format("hook {}: {}", static_cast<int>(status), message));
  });
}

// greet WORD: every rank prints what it has heard from all.
void greet(Job& job, const Arguments& arguments) {
  const std::vector<std::string> words = job.all_gather(fmt::format("{}{}", arguments.at(0), job.rank()));
  const std::string launcher = job.broadcast(job.is_leader() ? job.launch().launcher : "unheard");
  job.barrier();
  say(fmt::format("{} {}/{}: {}", launcher, job.rank(), job.size(), fmt::join(words, " ")));
}

// Messages far beyond a socket's buffer, with every byte value, and empty ones.
void exchange_large(Job& job, const Arguments& /*arguments*/) {
  const auto message_of = [](int rank) {
    std::string message(static_cast<size_t>(rank) * 3'000'001, '\0');
    for (size_t index = 0; index < message.size(); ++index) message[index] = static_cast<char>(index * rank);
    return message;
  };
  const std::vector<std::string> messages = job.all_gather(message_of(job.rank()));
  for (int rank = 0; rank < job.size(); ++rank)
    expect(messages.at(rank) == message_of(rank), "intact messages");
  expect(job.gather(message_of(job.rank())) == (job.is_leader() ? messages : std::vector<std::string>()),
         "rank 0 alone to gather them");

  const auto third_of = [](int rank) { return (rank + 1) / 3.0; };
  const auto list_of = [](int rank) { return std::vector<int64_t>(rank, int64_t{-1} * rank); };
  const std::vector<double> thirds = job.all_gather(third_of(job.rank()));
  const std::vector<std::vector<int64_t>> lists = job.all_gather(list_of(job.rank()));
  for (int rank = 0; rank < job.size(); ++rank)
    expect(thirds.at(rank) == third_of(rank) && lists.at(rank) == list_of(rank), "exact values");
  expect(job.gather(third_of(job.rank())) == (job.is_leader() ? thirds : std::vector<double>()),
         "rank 0 alone to gather values");
  expect(job.broadcast(job.is_leader()), "the value of rank 0");
}

// throw RANK: while the others are busy outside the control channel.
void throw_error(Job& job, const Arguments& arguments) {
  record_failures(job);
  std::printf("buffered %d\n", job.rank());
  job.barrier();
  if (!is_rank(job, arguments.at(0))) idle();
  // This delay lets the errors of the other ranks reach rank 0 before its own.
  if (job.is_leader()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  throw Error("the loss diverged", ExitStatus::kDiverged);
}

// die RANK kill|exit
void die(Job& job, const Arguments& arguments) {
  record_failures(job);
  job.barrier();
  if (!is_rank(job, arguments.at(0))) idle();
  if (arguments.at(1) == "kill") ::raise(SIGKILL);
  ::_exit(0);
}

void fall_out_of_step(Job& job, const Arguments& /*arguments*/) {
  if (job.is_leader()) job.barrier();
}

// The leader works on after the others have gone.
void linger(Job& job, const Arguments& /*arguments*/) {
  const std::vector<std::string> processes = job.all_gather(std::to_string(::getpid()));
  job.finish();
  if (!job.is_leader()) return;
  wait_until_reaped(processes.back());
  say("lingered");
}

// Returns the process ids of all ranks.
std::vector<std::string> announce(Job& job) {
  std::vector<std::string> processes = job.all_gather(std::to_string(::getpid()));
  if (job.is_leader()) say(fmt::format("{} ready", fmt::join(processes, " ")));
  return processes;
}

void wait_for_signal(Job& job, const Arguments& /*arguments*/) {
  announce(job);
  idle();
}

// As the trainer does, but only once every rank has had the signal.
void stop_on_signal(Job& job, const Arguments& /*arguments*/) {
  static std::atomic<bool> asked = false;
  for (const int number : {SIGINT, SIGTERM, SIGUSR1}) std::signal(number, [](int) { asked = true; });
  const std::vector<std::string> processes = announce(job);
  while (std::ranges::count(job.all_gather(asked ? "stop" : ""), "stop") < job.size()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  job.finish();
  // The ranks end one by one, so that a launcher that gave up after the first would be noticed.
  if (!job.is_leader()) wait_until_reaped(processes.at(job.rank() - 1));
  say("saved");
  ::_exit(EX_TEMPFAIL);
}

// freeze RANK
void freeze(Job& job, const Arguments& arguments) {
  announce(job);
  job.set_phase(is_rank(job, arguments.at(0)) ? "saving" : "training");
  if (is_rank(job, arguments.at(0))) ::raise(SIGSTOP);
  idle();
}

// hang RANK
void hang(Job& job, const Arguments& arguments) {
  job.set_phase(is_rank(job, arguments.at(0)) ? "saving" : "training");
  if (is_rank(job, arguments.at(0))) idle();
  job.barrier();
}

// plod phase|write|nothing: what rank 1 does now and then, for five seconds, while rank 0 waits.
void plod(Job& job, const Arguments& arguments) {
  for (int piece = 0; piece < 50 && !job.is_leader(); ++piece) {
    if (arguments.at(0) == "phase") job.set_phase("saving");
    if (arguments.at(0) == "write") std::ofstream("/dev/null") << std::string(1 << 16, 'x');
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  job.barrier();
}

void fail_with_stuck_hooks(Job& job, const Arguments& /*arguments*/) {
  job.on_failure([](ExitStatus, const std::string&) { idle(); });
  job.on_abort(idle);
  job.barrier();
  if (job.is_leader()) throw Error("the disk is full");
  idle();
}

// falter STATUS|kill [once|always]: how the last rank ends, if a second argument is left.
void falter(Job& job, const Arguments& arguments) {
  if (job.is_leader()) say("attempt");
  job.set_phase("training");
  job.barrier();
  if (arguments.size() < 2 || job.rank() + 1 < job.size()) return;
  if (arguments[0] == "kill") ::raise(SIGKILL);
  throw Error("it faltered", static_cast<ExitStatus>(std::stoi(arguments[0])));
}

// Plays an mpirun of one rank.
void start_orphan(Job& /*job*/, const Arguments& /*arguments*/) {
  const std::array<const char*, 5> variables{"OMPI_COMM_WORLD_RANK=0", "OMPI_COMM_WORLD_SIZE=1",
                                             "OMPI_COMM_WORLD_LOCAL_RANK=0", "OMPI_COMM_WORLD_LOCAL_SIZE=1"};
  if (::fork() == 0) ::execle("/proc/self/exe", "job_probe", "1", "wait", nullptr, variables.data());
  idle();
}

}  // namespace

Scenarios scenarios() {
  return {
      {"greet", greet},
      {"large", exchange_large},
      {"throw", throw_error},
      {"die", die},
      {"out-of-step", fall_out_of_step},
      {"linger", linger},
      {"wait", wait_for_signal},
      {"stop", stop_on_signal},
      {"freeze", freeze},
      {"hang", hang},
      {"plod", plod},
      {"stuck-hooks", fail_with_stuck_hooks},
      {"falter", falter},
      {"orphan", start_orphan},
      {"threads",
       [](Job& job, const Arguments&) { say(fmt::format("{} threads", share_threads(job).threads)); }},
      {"gpus", [](Job& job, const Arguments& uuids) { check_distinct_gpus(job, uuids.at(job.rank())); }},
  };
}

}  // namespace trainer::testing
