// Replays the kernels of an action as one recorded graph, which saves the cost of launching each.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <utility>

#include "core/device.h"
#include "trainer/engine/actions.h"

namespace trainer {

class GraphCache {
 public:
  explicit GraphCache(Stream& stream) : stream_(stream) {}

  // For actions that differ only in their micro-batch, `work` must queue the same work, on this stream alone.
  void run(const Action& action, bool is_head, bool training, int64_t length,
           const std::function<void()>& work);

  // The graphs that were launched since the last call.
  int64_t take_launches() { return std::exchange(launches_, 0); }
  // Why a graph could not be recorded, after which no other is tried; or "".
  const std::string& problem() const { return problem_; }

 private:
  using Key = std::tuple<Action::Kind, int, int, bool, bool, int64_t>;

  Stream& stream_;
  std::map<Key, std::unique_ptr<Graph>> graphs_;  // Null until the action's second run.
  std::string problem_;
  int64_t launches_ = 0;
};

}  // namespace trainer
