// Finds out which launcher started this process, or starts the ranks itself.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace trainer {

// The default is a process that runs alone.
struct Launch {
  std::string launcher = "none";  // none, trainer, torchrun, mpirun or srun
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int local_size = 1;
};

using Environment = std::function<std::optional<std::string>(const std::string& name)>;

std::optional<std::string> process_environment(const std::string& name);

// Reads the variables of the innermost launcher, whole. Nothing if no launcher started this process.
std::optional<Launch> detect_launch(const Environment& environment = process_environment);

// Runs `count` copies of this program with `arguments` (argv[1] on), and returns the job's exit status.
int launch_ranks(int count, const std::vector<std::string>& arguments);

}  // namespace trainer
