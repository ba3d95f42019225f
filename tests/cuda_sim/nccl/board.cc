#include "tests/cuda_sim/nccl/board.h"

#include <unistd.h>

#include <atomic>
#include <map>
#include <optional>

#include "tests/cuda_sim/nccl/group.h"
#include "tests/cuda_sim/nccl/shared_memory.h"

namespace trainer::cuda_sim {
namespace {

// Only a board's own process writes to it. What it says of a turn stays true, so a stale reading is safe.
struct Board {
  std::atomic<int64_t> turn;
  std::atomic<int64_t> version;  // Odd while the rest is being written.
  std::atomic<int64_t> waiting_turn;
  std::atomic<int> blocker_process;
  std::atomic<int> blocker_board;
  std::atomic<int64_t> blocker_turn;
};

// Returns null if that process has already ended. The scheduler's lock guards the map.
Board* board_of(int process, int board) {
  static auto& boards = *new std::map<int, Board*>;  // Never destroyed, like the streams that use it.
  Board*& known = boards[process];
  if (known == nullptr)
    known = static_cast<Board*>(map_shared_memory(path_of(process, board), sizeof(Board)));
  return known;
}

Board& own() { return *board_of(::getpid(), own_board()); }

std::optional<Turn> blocker_of(const Turn& turn) {
  const Board* board = board_of(turn.process, turn.board);
  if (board == nullptr) return std::nullopt;
  const int64_t version = board->version;
  const Turn blocker{board->blocker_process, board->blocker_board, board->blocker_turn};
  const bool valid = version % 2 == 0 && board->waiting_turn == turn.number && board->version == version;
  return valid && turn.number > 0 ? std::optional(blocker) : std::nullopt;
}

}  // namespace

int own_board() {
  static const int board = create_shared_memory(sizeof(Board));
  return board;
}

void begin_turn() { ++own().turn; }

Turn turn_of(int process, int board) {
  const Board* found = board_of(process, board);
  return {process, board, found != nullptr ? found->turn.load() : 0};
}

int wait_behind(const Turn& blocker) {
  Board& board = own();
  ++board.version;
  board.waiting_turn = board.turn.load();
  board.blocker_process = blocker.process;
  board.blocker_board = blocker.board;
  board.blocker_turn = blocker.number;
  ++board.version;

  const Turn ours = turn_of(::getpid(), own_board());
  std::optional<Turn> next = blocker;
  for (int length = 1; next && length <= kMostRanks; ++length, next = blocker_of(*next)) {
    if (*next == ours) return length;
  }
  return 0;
}

}  // namespace trainer::cuda_sim
