#include "tests/cuda_sim/settings.h"

#include <cstdlib>
#include <sstream>

namespace trainer::cuda_sim {
namespace {

template <typename T>
void read(const char* name, T& value) {
  if (const char* text = std::getenv(name)) value = static_cast<T>(std::stoll(text));
}

}  // namespace

Settings settings_from_environment() {
  Settings result;
  read("CUDA_SIM_DEVICES", result.device_count);
  read("CUDA_SIM_FREE_MIB", result.free_mib);
  read("CUDA_SIM_REFUSE_GRAPHS", result.refuses_graphs);
  read("CUDA_SIM_SEED", result.seed);
  read("CUDA_SIM_WAIT_PERIOD", result.wait_period);
  read("CUDA_SIM_IGNORE_BARRIER", result.ignored_barrier);
  if (const char* text = std::getenv("CUDA_SIM_IGNORE_WAITS")) {
    std::istringstream list(text);
    for (std::string item; std::getline(list, item, ',');) result.ignored_waits.insert(std::stoll(item));
  }
  return result;
}

}  // namespace trainer::cuda_sim
