// The order in which a rank runs its blocks over a batch, as data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace trainer {

struct Action {
  enum class Pass : uint8_t { kForward, kBackward };

  Pass pass = Pass::kForward;
  size_t first_block = 0;
  size_t end_block = 0;
  int64_t micro_batch = 0;
  bool completes_gradients = false;  // The step's last backward pass over these blocks.
};

// One stage: each micro-batch goes forward through all blocks and, in training, straight back.
std::vector<Action> single_stage_actions(size_t blocks, int64_t micro_batches, bool training);

}  // namespace trainer
