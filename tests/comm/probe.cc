#include "tests/comm/probe.h"

#include <unistd.h>

#include <cstdio>

namespace trainer::testing {
namespace {

constexpr unsigned kLongestLifeSeconds = 240;  // So that a failed test leaves no process behind.

int run(const Arguments& arguments) {
  std::optional<Launch> launch = detect_launch();
  const int ranks = std::stoi(arguments.at(0));
  if (!launch && ranks > 1) return launch_ranks(ranks, arguments);
  if (!launch) launch.emplace();
  if (const auto timeout = process_environment("PROBE_TIMEOUT_MS")) {
    launch->meeting.timeout = std::chrono::milliseconds(std::stoi(*timeout));
  }
  if (process_environment("PROBE_ABSENT_RANK") == std::to_string(launch->rank)) throw InputError("absent");

  Job job(*launch);
  try {
    scenarios().at(arguments.at(1))(job, {arguments.begin() + 2, arguments.end()});
    if (!job.finished()) job.finish();
  } catch (const std::exception& error) {
    job.fail(exit_status_of(error), error.what());
  }
  return 0;
}

}  // namespace

void say(const std::string& line) {
  std::fputs((line + "\n").c_str(), stdout);
  std::fflush(stdout);
}

void expect(bool condition, const std::string& what) {
  if (!condition) throw Error("expected " + what);
}

void idle() {
  while (true) ::pause();
}

}  // namespace trainer::testing

int main(int argc, char** argv) {
  ::alarm(trainer::testing::kLongestLifeSeconds);
  try {
    return trainer::testing::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return static_cast<int>(trainer::exit_status_of(error));
  }
}
