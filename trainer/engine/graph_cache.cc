#include "trainer/engine/graph_cache.h"

namespace trainer {

void GraphCache::run(const Action& action, bool is_head, bool training, int64_t length,
                     const std::function<void()>& work) {
  // The first run is a plain one, in which the libraries choose and load their kernels.
  const auto [entry, first] =
      graphs_.try_emplace({action.kind, action.chunk, action.slot, is_head, training, length});
  std::unique_ptr<Graph>& graph = entry->second;
  if (!first && !graph && problem_.empty()) {
    try {
      graph = stream_.capture(work);
    } catch (const Error& error) {
      problem_ = error.what();  // Nothing has run, and a fault of the work itself recurs below.
    }
  }
  if (graph) {
    graph->launch();
    ++launches_;
  } else {
    work();
  }
}

}  // namespace trainer
