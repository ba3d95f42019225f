#include "comm/launch/launcher.h"

#include <fmt/format.h>
#include <unistd.h>

#include <charconv>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <utility>

#include "comm/net/socket.h"
#include "core/error.h"
#include "core/text.h"

namespace trainer {
namespace {

using Kind = RendezvousPoint::Kind;

constexpr int kLastPort = 65535;
constexpr double kLongestTimeout = 1e8;  // The unit is seconds.
constexpr std::chrono::minutes kStallTimeout(30);

// Reads the environment variables of one launcher, with errors that name it.
class Variables {
 public:
  Variables(const Environment& environment, std::string launcher)
      : environment_(environment), launcher_(std::move(launcher)) {}

  bool has(const std::string& name) const { return !text_or_empty(name).empty(); }
  std::string text_or_empty(const std::string& name) const { return environment_(name).value_or(""); }

  std::string text(const std::string& name) const {
    if (has(name)) return text_or_empty(name);
    throw InputError(fmt::format(
        "the environment holds some of {0}'s variables, but not {1}; start the program with {0}, or unset "
        "them to run without it",
        launcher_, name));
  }

  int number(const std::string& name, int least, int most) const {
    const std::optional<int64_t> value = parse_integer(text(name));
    if (!value || *value < least || *value > most) {
      refuse(name, fmt::format("a whole number from {} to {}", least, most));
    }
    return static_cast<int>(*value);
  }

  int port(const std::string& name) const { return number(name, 1, kLastPort); }

  [[noreturn]] void refuse(const std::string& name, const std::string& expected) const {
    throw InputError(fmt::format("{}=\"{}\" is not {}; leave this variable for {} to set", name, text(name),
                                 expected, launcher_));
  }

  Launch ranks(const std::string& rank, const std::string& world_size, const std::string& local_rank,
               const std::string& local_size) const {
    Launch launch{.launcher = launcher_, .world_size = number(world_size, 1, kMostRanks)};
    launch.rank = number(rank, 0, launch.world_size - 1);
    launch.local_size = number(local_size, 1, launch.world_size);
    launch.local_rank = number(local_rank, 0, launch.local_size - 1);
    return launch;
  }

 private:
  const Environment& environment_;
  std::string launcher_;
};

// Some launchers reserve no port, so one is derived from the job's id. It lies below the ports that Linux
// gives to outgoing connections.
RendezvousPoint rendezvous_on_host(const Variables& variables, const std::string& host,
                                   const std::string& job_id) {
  const int derived = 20000 + static_cast<int>(std::hash<std::string>{}(job_id) % 9000);
  return {Kind::kPort, host, variables.has("MASTER_PORT") ? variables.port("MASTER_PORT") : derived};
}

Launch read_self_launch(const Variables& variables) {
  Launch launch =
      variables.ranks("TRAINER_RANK", "TRAINER_RANKS", "TRAINER_LOCAL_RANK", "TRAINER_LOCAL_RANKS");
  launch.phase_board = variables.number("TRAINER_PHASES", 0, std::numeric_limits<int>::max());
  launch.job_id = variables.text("TRAINER_JOB_ID");
  launch.rendezvous = {Kind::kPort, variables.text("TRAINER_HOST"), variables.port("TRAINER_PORT")};
  if (launch.rank == 0) {
    launch.rendezvous.inherited_listener =
        variables.number("TRAINER_LISTENER", 0, std::numeric_limits<int>::max());
  }
  return launch;
}

Launch read_torchrun(const Variables& variables) {
  Launch launch = variables.ranks("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE");
  launch.ends_with_parent = variables.has("TORCHELASTIC_RUN_ID");  // Scripts set the other variables too.
  if (launch.world_size == 1) return launch;
  const bool agent_has_port = variables.text_or_empty("TORCHELASTIC_USE_AGENT_STORE") == "True";
  launch.rendezvous = {.kind = agent_has_port ? Kind::kTorchrunStore : Kind::kPort,
                       .port = variables.port("MASTER_PORT")};
  launch.job_id = "torchrun " + variables.text_or_empty("TORCHELASTIC_RUN_ID");
  if (launch.on_one_host()) {
    // Each agent counts its own restarts, so several hosts rely on the attempt id in the agent's store.
    launch.job_id += " " + variables.text_or_empty("TORCHELASTIC_RESTART_COUNT");
  } else {
    launch.rendezvous.host = variables.text("MASTER_ADDR");
  }
  return launch;
}

RendezvousPoint rendezvous_at_master_address(const Variables& variables, const Launch& launch) {
  if (!variables.has("MASTER_ADDR")) {
    throw InputError(fmt::format(
        "mpirun spread {} ranks over several hosts, but does not say where rank 0 runs; name its host with "
        "`-x MASTER_ADDR=HOST` (Open MPI) or `-genv MASTER_ADDR HOST` (MPICH)",
        launch.world_size));
  }
  return rendezvous_on_host(variables, variables.text("MASTER_ADDR"), launch.job_id);
}

Launch read_open_mpi(const Variables& variables) {
  Launch launch = variables.ranks("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                                  "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE");
  launch.ends_with_parent = true;
  launch.job_id = fmt::format("mpirun {} {}", variables.text_or_empty("PMIX_NAMESPACE"),
                              variables.text_or_empty("OMPI_MCA_ess_base_jobid"));
  if (launch.on_one_host()) {
    // The name comes from a process id, which containers repeat; the port of this host's daemon is unique.
    launch.job_id += " " + variables.text_or_empty("PMIX_SERVER_URI2");
  } else {
    launch.rendezvous = rendezvous_at_master_address(variables, launch);
  }
  return launch;
}

Launch read_hydra(const Variables& variables) {
  if (variables.has("PMI_PORT") && !variables.has("PMI_SIZE")) {
    throw InputError("mpirun's port mode (PMI_PORT) does not give the number of ranks; leave out -pmi-port");
  }
  Launch launch = variables.ranks("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS");
  launch.ends_with_parent = true;
  launch.job_id = "hydra";
  if (launch.on_one_host()) {
    // Hydra names no job, but a host's ranks all hold a socket to one proxy, even behind a wrapper script.
    const auto socket = static_cast<int>(parse_integer(variables.text_or_empty("PMI_FD")).value_or(-1));
    launch.job_id += fmt::format(" {}", process_behind(socket).value_or(::getppid()));
  } else {
    launch.rendezvous = rendezvous_at_master_address(variables, launch);
  }
  return launch;
}

// Slurm compresses its lists: the first host of "n[01-04,07],m2" is "n01". A malformed list gives nothing.
std::optional<std::string> first_slurm_host(std::string_view node_list) {
  std::string host;
  while (true) {
    const size_t open = node_list.find_first_of("[],");
    host += node_list.substr(0, open);
    if (open == std::string_view::npos || node_list[open] == ',') break;
    const size_t close = node_list.find(']', open);
    if (node_list[open] != '[' || close == std::string_view::npos) return std::nullopt;
    const std::string_view ranges = node_list.substr(open + 1, close - open - 1);
    const std::string_view first = ranges.substr(0, ranges.find_first_of("-,"));
    if (!parse_integer(first)) return std::nullopt;
    host += first;  // As text, which keeps the zero padding.
    node_list.remove_prefix(close + 1);
  }
  if (host.empty()) return std::nullopt;
  return host;
}

// Returns entry `node` of a list such as "2(x3),1", or nothing if the list is malformed or too short.
std::optional<int> slurm_tasks_on_node(std::string_view tasks_per_node, int node) {
  int64_t nodes_to_skip = node;
  for (const std::string& entry : split_fields(tasks_per_node, ',')) {
    const size_t mark = entry.find("(x");
    const std::optional<int64_t> tasks = parse_integer(entry.substr(0, mark));
    std::optional<int64_t> nodes = 1;
    if (mark != std::string::npos) {
      if (!entry.ends_with(')')) return std::nullopt;
      nodes = parse_integer(entry.substr(mark + 2, entry.size() - mark - 3));
    }
    if (!tasks || !nodes || *tasks < 1 || *nodes < 1 || !std::in_range<int>(*tasks)) return std::nullopt;
    if (nodes_to_skip < *nodes) return static_cast<int>(*tasks);
    nodes_to_skip -= *nodes;
  }
  return std::nullopt;
}

Launch read_srun(const Variables& variables) {
  Launch launch{.launcher = "srun", .world_size = variables.number("SLURM_STEP_NUM_TASKS", 1, kMostRanks)};
  launch.rank = variables.number("SLURM_PROCID", 0, launch.world_size - 1);
  const int node = variables.number("SLURM_NODEID", 0, kMostRanks);
  const std::optional<int> tasks = slurm_tasks_on_node(variables.text("SLURM_STEP_TASKS_PER_NODE"), node);
  if (!tasks || *tasks > launch.world_size) {
    variables.refuse("SLURM_STEP_TASKS_PER_NODE",
                     fmt::format("a list of task counts that covers node {}", node));
  }
  launch.local_size = *tasks;
  launch.local_rank = variables.number("SLURM_LOCALID", 0, launch.local_size - 1);
  launch.job_id =
      fmt::format("srun {}.{} {}", variables.text("SLURM_JOB_ID"), variables.text("SLURM_STEP_ID"),
                  variables.text_or_empty("SLURM_RESTART_COUNT"));
  if (launch.on_one_host()) return launch;
  const std::optional<std::string> host = first_slurm_host(variables.text("SLURM_STEP_NODELIST"));
  if (!host) variables.refuse("SLURM_STEP_NODELIST", "a list of hosts");
  launch.rendezvous = rendezvous_on_host(variables, *host, launch.job_id);
  return launch;
}

// A batch script has task variables but no step. A shell from salloc or `srun --pty` is a step, but no
// launch.
bool is_srun_task(const Variables& variables) {
  constexpr int64_t kFirstSpecialStep = 0xfffffff0;
  if (!variables.has("SLURM_STEP_NUM_TASKS")) return false;
  if (variables.has("SLURM_PTY_PORT") && variables.text("SLURM_STEP_NUM_TASKS") == "1") return false;
  return parse_integer(variables.text_or_empty("SLURM_STEP_ID")).value_or(0) < kFirstSpecialStep;
}

std::optional<Launch> read_innermost(const Environment& environment) {
  const Variables self(environment, "trainer");
  const Variables torchrun(environment, "torchrun");
  const Variables mpirun(environment, "mpirun");
  const Variables srun(environment, "srun");
  // The innermost launcher is tried first, since a process inherits the variables of every launcher around
  // it.
  if (self.has("TRAINER_RANK")) return read_self_launch(self);
  if (torchrun.has("TORCHELASTIC_RUN_ID") || (torchrun.has("RANK") && torchrun.has("LOCAL_WORLD_SIZE"))) {
    return read_torchrun(torchrun);
  }
  if (mpirun.has("OMPI_COMM_WORLD_RANK") || mpirun.has("OMPI_COMM_WORLD_SIZE")) return read_open_mpi(mpirun);
  if (mpirun.has("MPI_LOCALRANKID")) return read_hydra(mpirun);
  if (is_srun_task(srun)) return read_srun(srun);
  // Job scripts and srun set these too. With no launcher to explain them, to run alone would make every
  // process a rank 0, so the readers get to name what is missing.
  if (torchrun.has("RANK") || torchrun.has("LOCAL_RANK")) return read_torchrun(torchrun);
  if (mpirun.has("PMI_RANK") && !srun.has("SLURM_STEP_ID")) return read_hydra(mpirun);
  return std::nullopt;
}

void read_timeout(const Environment& environment, const char* name, bool may_be_off,
                  std::chrono::milliseconds& timeout) {
  const std::string text = environment(name).value_or("");
  if (text.empty()) return;
  double seconds = -1;
  const char* end = text.data() + text.size();
  const bool in_range =
      std::from_chars(text.data(), end, seconds).ptr == end && seconds >= 0 && seconds <= kLongestTimeout;
  if (!in_range || (seconds == 0 && !may_be_off)) {
    throw InputError(fmt::format("{}=\"{}\" is no timeout; give a number of seconds, such as 600{}", name,
                                 text, may_be_off ? ", or 0 for no limit" : ""));
  }
  timeout = std::chrono::milliseconds(static_cast<int64_t>(std::ceil(seconds * 1000)));
}

}  // namespace

std::optional<std::string> process_environment(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr) return std::nullopt;
  return value;
}

Launch with_settings(Launch launch, const Environment& environment) {
  launch.rendezvous.token = environment("TRAINER_JOB_TOKEN").value_or("");
  // A process on its own holds nobody up, and nothing would start it again.
  if (launch.launcher != Launch().launcher) launch.timeouts.stall = kStallTimeout;
  read_timeout(environment, "TRAINER_JOIN_TIMEOUT", false, launch.rendezvous.timeout);
  read_timeout(environment, "TRAINER_HEARTBEAT_TIMEOUT", true, launch.timeouts.heartbeat);
  read_timeout(environment, "TRAINER_STALL_TIMEOUT", true, launch.timeouts.stall);
  return launch;
}

std::optional<Launch> detect_launch(const Environment& environment) {
  const std::optional<Launch> launch = read_innermost(environment);
  return launch ? std::optional(with_settings(*launch, environment)) : std::nullopt;
}

}  // namespace trainer
