#include "tests/cuda_sim/call_log.h"

#include <cstdlib>
#include <fstream>

namespace trainer::cuda_sim {

void log_call(std::string_view kind) {
  static const char* const kPath = std::getenv("CUDA_SIM_LOG");
  if (kPath != nullptr) std::ofstream(kPath, std::ios::app) << kind << '\n';
}

}  // namespace trainer::cuda_sim
