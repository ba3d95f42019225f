// Finds out which launcher started this process, or starts the ranks itself.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace trainer {

// Where the other ranks find rank 0.
struct MeetingPoint {
  enum class Kind : uint8_t {
    kLocalName,   // A Unix socket named after the job, which is no file and dies with rank 0.
    kPort,        // Rank 0 listens at host:port.
    kAgentStore,  // torchrun's agent listens at host:port, and keeps the port that rank 0 publishes.
  };

  Kind kind = Kind::kLocalName;
  std::string host = "127.0.0.1";
  int port = 0;
  int inherited_listener = -1;  // A socket already listening there, which rank 0 takes over.
  std::chrono::milliseconds timeout = std::chrono::minutes(5);
};

// The default is a process that runs alone.
struct Launch {
  std::string launcher = "none";  // none, trainer, torchrun, mpirun or srun
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int local_size = 1;
  std::string job_id;  // Tells this job, and this attempt at it, from any other.
  MeetingPoint meeting;

  bool on_one_host() const { return local_size == world_size; }
  bool self_launched() const { return launcher == "trainer"; }
};

using Environment = std::function<std::optional<std::string>(const std::string& name)>;

std::optional<std::string> process_environment(const std::string& name);

// Reads the variables of the innermost launcher, whole. Nothing if no launcher started this process.
std::optional<Launch> detect_launch(const Environment& environment = process_environment);

// Runs `count` copies of this program with `arguments` (argv[1] on), and returns the job's exit status.
int launch_ranks(int count, const std::vector<std::string>& arguments);

// A self-launched rank that loses a peer exits silently with this status: only the launcher can tell how the
// peer died, so it does the telling. Users never see the number.
inline constexpr int kPeerLostStatus = 113;

}  // namespace trainer
