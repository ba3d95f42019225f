// Where each process shows the others what its running operation waits for, so that a cycle can be found.
#pragma once

#include <cstdint>

namespace trainer::cuda_sim {

// Operations run one at a time in each process, whatever their communicator, and are numbered from 1.
struct Turn {
  int process = 0;
  int board = 0;  // The descriptor of that process's board.
  int64_t number = 0;

  bool operator==(const Turn&) const = default;
};

int own_board();

// Call it once the new operation shows in its group's seat.
void begin_turn();

// The latest operation that this process has begun.
Turn turn_of(int process, int board);

// Publishes that our running operation cannot end before `blocker` has. Returns the number of processes in
// the cycle of waits that this closes, or 0.
int wait_behind(const Turn& blocker);

}  // namespace trainer::cuda_sim
