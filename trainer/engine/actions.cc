#include "trainer/engine/actions.h"

namespace trainer {

std::vector<Action> single_stage_actions(size_t blocks, int64_t micro_batches, bool training) {
  std::vector<Action> actions;
  for (int64_t index = 0; index < micro_batches; ++index) {
    actions.push_back({Action::Pass::kForward, 0, blocks, index});
    if (training) actions.push_back({Action::Pass::kBackward, 0, blocks, index, index + 1 == micro_batches});
  }
  return actions;
}

}  // namespace trainer
