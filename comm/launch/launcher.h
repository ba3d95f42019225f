// Finds out which launcher started this process, or starts the ranks itself.
#pragma once

#include <sysexits.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace trainer {

// Says where the other ranks find rank 0.
struct RendezvousPoint {
  enum class Kind : uint8_t {
    // Rank 0 listens on a Unix socket named after the job, which is no file and dies with it.
    kLocalName,
    kPort,           // Rank 0 listens at host:port.
    kTorchrunStore,  // torchrun's agent listens at host:port, and keeps the port that rank 0 publishes.
  };

  Kind kind = Kind::kLocalName;
  std::string host = "127.0.0.1";
  int port = 0;
  int inherited_listener = -1;  // If valid, this socket listens there already, and rank 0 takes it over.
  std::chrono::milliseconds timeout = std::chrono::minutes(5);
  std::string token;            // Every rank must present the same token.
  std::string member = "rank";  // Errors call the participants by this word.
};

// A timeout of zero is turned off.
struct Timeouts {
  // A peer must give a sign of life within this time.
  std::chrono::milliseconds heartbeat = std::chrono::seconds(20);
  std::chrono::milliseconds stall{0};  // Some rank must make progress within this time.
};

inline constexpr int kMostRanks = 1 << 20;

// The default is a process that runs alone.
struct Launch {
  std::string launcher = "none";  // This is none, trainer, torchrun, mpirun or srun.
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int local_size = 1;
  std::string job_id;  // The id tells this job, and this attempt at it, from any other.
  RendezvousPoint rendezvous;
  Timeouts timeouts;
  bool ends_with_parent = false;  // The parent is a launcher that leaves its ranks behind when it is killed.
  int phase_board = -1;           // Only the built-in launcher passes this descriptor.

  bool on_one_host() const { return local_size == world_size; }
  bool self_launched() const { return launcher == "trainer"; }
  // This is meaningful only under the built-in launcher, whose ranks are numbered host by host.
  bool shares_launcher_with(int other) const {
    return other >= rank - local_rank && other < rank - local_rank + local_size;
  }
};

using Environment = std::function<std::optional<std::string>(const std::string& name)>;

std::optional<std::string> process_environment(const std::string& name);

// Reads the variables of the innermost launcher, and of no other. Returns nothing if no launcher started this
// process.
std::optional<Launch> detect_launch(const Environment& environment = process_environment);

// Adds what the user may set in the environment: the job's token and the timeouts. detect_launch() has done
// so.
Launch with_settings(Launch launch, const Environment& environment = process_environment);

struct LaunchOptions {
  int nodes = 1;
  int node_rank = 0;
  std::string master_address = RendezvousPoint().host;
  int master_port = 29500;
  int max_restarts = 0;
  // These replace the first attempt's arguments.
  std::optional<std::vector<std::string>> restart_arguments;
  std::function<bool()> may_restart;  // If given, this can forbid a restart.
};

// Runs `count` copies of this program with `arguments` (argv[1] on), and returns the job's exit status.
int launch_ranks(int count, const std::vector<std::string>& arguments, const LaunchOptions& options = {});

// Every exit status is a failure, except that of a job that finished, or that saved and stopped.
inline bool is_failure(int status) { return status != 0 && status != EX_TEMPFAIL; }

// A self-launched rank that loses a peer exits silently with this status: only the launcher can tell how the
// peer died, so it does the telling. Users never see the number.
inline constexpr int kPeerLostStatus = 113;

}  // namespace trainer
