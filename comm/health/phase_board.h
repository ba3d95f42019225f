// The built-in launcher's ranks write their phases to shared memory, so that it can say what a dead rank was
// doing.
#pragma once

#include <string>

#include "core/file.h"

namespace trainer {

FileDescriptor create_phase_board();
void post_phase(int board, int local_rank, const char* phase);
std::string read_phase(int board, int local_rank);

}  // namespace trainer
