#include "comm/health/phase_board.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <string_view>

#include "comm/health/heartbeat.h"
#include "core/error.h"

namespace trainer {
namespace {

using Slot = std::array<char, 64>;  // A slot's text ends with a zero byte.

off_t offset_of(int local_rank) { return local_rank * off_t{sizeof(Slot)}; }

}  // namespace

FileDescriptor create_phase_board() {
  FileDescriptor board(::memfd_create("trainer-phases", MFD_CLOEXEC));
  if (!board.valid()) throw Error("cannot create shared memory: " + system_error_text());
  return board;
}

void post_phase(int board, int local_rank, const char* phase) {
  Slot slot{};
  std::string_view(phase).copy(slot.data(), slot.size() - 1);
  // A failure costs only a detail of a report that may never be needed.
  [[maybe_unused]] const ssize_t written = ::pwrite(board, slot.data(), slot.size(), offset_of(local_rank));
}

std::string read_phase(int board, int local_rank) {
  Slot slot{};
  const bool posted =
      ::pread(board, slot.data(), slot.size() - 1, offset_of(local_rank)) > 0 && slot[0] != '\0';
  return posted ? slot.data() : Heartbeat().phase;
}

}  // namespace trainer
