// Scenarios for the launcher and the control channel.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <thread>

#include "comm/resources.h"
#include "tests/comm/probe.h"

namespace trainer::testing {
namespace {

bool is_rank(const Job& job, const std::string& rank) {
  return rank == "all" || std::stoi(rank) == job.rank();
}

void record_failures(Job& job) {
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
}

// throw RANK: while the others are busy outside the control channel.
void throw_error(Job& job, const Arguments& arguments) {
  record_failures(job);
  std::printf("buffered %d\n", job.rank());
  job.barrier();
  if (!is_rank(job, arguments.at(0))) idle();
  if (job.is_leader()) std::this_thread::sleep_for(std::chrono::milliseconds(50));  // Others get there first.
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
  while (::kill(std::stoi(processes.back()), 0) == 0)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  say("lingered");
}

void wait_for_signal(Job& job, const Arguments& /*arguments*/) {
  const std::vector<std::string> processes = job.all_gather(std::to_string(::getpid()));
  if (job.is_leader()) say(fmt::format("{} ready", fmt::join(processes, " ")));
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
      {"threads",
       [](Job& job, const Arguments&) { say(fmt::format("{} threads", share_threads(job).threads)); }},
      {"gpus", [](Job& job, const Arguments& uuids) { check_distinct_gpus(job, uuids.at(job.rank())); }},
  };
}

}  // namespace trainer::testing
