#include "tests/comm/process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <functional>
#include <random>
#include <thread>

#include "comm/net/socket.h"
#include "core/error.h"
#include "core/io/host.h"
#include "core/text.h"

namespace trainer::testing {
namespace {

void wait_until(const std::function<bool()>& reached) {
  const Deadline deadline = deadline_in(std::chrono::minutes(3));
  while (!reached()) {
    ensure(!has_passed(deadline), "a test program hangs");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

FileDescriptor open_capture() {
  FileDescriptor file(::memfd_create("output", MFD_CLOEXEC));
  ensure(file.valid() && ::fcntl(file.get(), F_SETFL, O_APPEND) == 0, "cannot capture output");
  return file;
}

std::string contents(const FileDescriptor& file) {
  return read_file(fmt::format("/proc/self/fd/{}", file.get()));
}

std::vector<char*> pointers_to(Strings& strings) {
  std::vector<char*> pointers;
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

}  // namespace

Process::Process(const std::string& command, Strings variables) : out_(open_capture()), err_(open_capture()) {
  Strings words = split_fields("tests/comm/" + command, ' ');
  const std::vector<char*> argv = pointers_to(words);
  const std::vector<char*> envp = pointers_to(variables);
  pid_ = ::fork();
  ensure(pid_ >= 0, "cannot fork");
  if (pid_ > 0) return;
  for (int number = 1; number < NSIG; ++number)
    std::signal(number, SIG_DFL);  // A test runner may ignore some.
  if (::dup2(out_.get(), STDOUT_FILENO) >= 0 && ::dup2(err_.get(), STDERR_FILENO) >= 0) {
    ::execve(argv[0], argv.data(), envp.data());
  }
  ::_exit(127);
}

Process::~Process() {
  if (pid_ == 0) return;
  ::kill(pid_, SIGKILL);
  ::waitpid(pid_, nullptr, 0);
}

void Process::signal(int number) const { ensure(pid_ != 0 && ::kill(pid_, number) == 0, "cannot signal"); }

std::string Process::wait_for_output(const std::string& text) const {
  wait_until([&] { return contents(out_).find(text) != std::string::npos; });
  return contents(out_);
}

Outcome Process::wait() {
  int status = 0;
  wait_until([&] { return ::waitpid(pid_, &status, WNOHANG) == pid_; });
  pid_ = 0;
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), contents(out_), contents(err_)};
}

Strings open_mpi_variables(int rank, int size, const std::string& job) {
  static const unsigned run = std::random_device()();
  return {fmt::format("OMPI_COMM_WORLD_RANK={}", rank), fmt::format("OMPI_COMM_WORLD_SIZE={}", size),
          fmt::format("OMPI_COMM_WORLD_LOCAL_RANK={}", rank),
          fmt::format("OMPI_COMM_WORLD_LOCAL_SIZE={}", size), fmt::format("PMIX_NAMESPACE={}-{}", job, run)};
}

Strings spread_variables(int rank, int size, int port) {
  return {fmt::format("OMPI_COMM_WORLD_RANK={}", rank),
          fmt::format("OMPI_COMM_WORLD_SIZE={}", size),
          "OMPI_COMM_WORLD_LOCAL_RANK=0",
          "OMPI_COMM_WORLD_LOCAL_SIZE=1",
          "MASTER_ADDR=127.0.0.1",
          fmt::format("MASTER_PORT={}", port)};
}

int free_port() { return port_of(listen_on_port("127.0.0.1", 0)); }

std::vector<Outcome> run_unsupervised(int ranks, const std::string& command) {
  std::vector<std::unique_ptr<Process>> processes(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    processes[rank] = std::make_unique<Process>(command, open_mpi_variables(rank, ranks));
  }
  std::vector<Outcome> outcomes(ranks);
  for (int rank = 0; rank < ranks; ++rank) outcomes[rank] = processes[rank]->wait();
  return outcomes;
}

void wait_until_gone(int pid) {
  wait_until([&] {
    std::string stat;
    std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), stat);
    return stat.empty() || stat.find(") Z ") != std::string::npos;  // An orphan may never be reaped.
  });
}

void wait_until_blocked(int pid) {
  const auto is_sleeping = [](const std::filesystem::directory_entry& thread) {
    return read_file(thread.path() / "stat").find(") S ") != std::string::npos;
  };
  wait_until([&] {
    return std::ranges::all_of(std::filesystem::directory_iterator(fmt::format("/proc/{}/task", pid)),
                               is_sleeping);
  });
}

std::string blamed_on(int rank) { return fmt::format("error: rank {} on {}: ", rank, host_name()); }

}  // namespace trainer::testing
