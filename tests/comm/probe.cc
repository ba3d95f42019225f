#include "tests/comm/probe.h"

#include <unistd.h>

#include <cstdio>

namespace trainer::testing {
namespace {

constexpr unsigned kLongestLifeSeconds = 240;  // So that a failed test leaves no process behind.

int setting(const char* name, int fallback) {
  const std::optional<std::string> text = process_environment(name);
  return text ? std::stoi(*text) : fallback;
}

int start_ranks(int ranks, const Arguments& arguments) {
  Arguments again = arguments;
  std::erase(again, "once");
  return launch_ranks(ranks, arguments,
                      {.nodes = setting("PROBE_NODES", 1),
                       .node_rank = setting("PROBE_NODE_RANK", 0),
                       .master_port = setting("PROBE_PORT", 0),
                       .max_restarts = setting("PROBE_RESTARTS", 0),
                       .restart_arguments = again});
}

int run(const Arguments& arguments) {
  std::optional<Launch> launch = detect_launch();
  const int ranks = std::stoi(arguments.at(0));
  if (!launch && (ranks > 1 || setting("PROBE_NODES", 1) > 1 || setting("PROBE_RESTARTS", 0) > 0)) {
    return start_ranks(ranks, arguments);
  }
  if (!launch) launch = with_settings({});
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
