#include "tests/cuda_sim/nccl/shared_memory.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/error.h"
#include "core/file.h"

namespace trainer::cuda_sim {

int create_shared_memory(size_t bytes) {
  const int memory = ::memfd_create("simulated-nccl", MFD_CLOEXEC);
  if (memory < 0 || ::ftruncate(memory, static_cast<off_t>(bytes)) != 0) {
    throw Error("cannot create shared memory: " + system_error_text());
  }
  return memory;
}

std::string path_of(int process, int descriptor) {
  return fmt::format("/proc/{}/fd/{}", process, descriptor);
}

void* map_shared_memory(const std::string& path, size_t bytes) {
  const FileDescriptor memory(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (!memory.valid()) return nullptr;
  void* mapping = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (mapping == MAP_FAILED) throw Error("cannot map shared memory: " + system_error_text());
  return mapping;
}

}  // namespace trainer::cuda_sim
