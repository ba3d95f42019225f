#include "trainer/engine/graph_cache.h"

namespace trainer {

void GraphCache::run(const Key& key, const std::function<void()>& work) {
  // Graphs take device memory that no plan counts, so shapes that come late are launched plainly.
  constexpr size_t kMostEntries = 512;
  if (entries_.size() >= kMostEntries && !entries_.contains(key)) return work();
  const auto [found, is_first] = entries_.try_emplace(key);
  Entry& entry = found->second;
  // The first run is a plain one, in which the libraries choose and load their kernels.
  if (is_first) {
    const int64_t operations = context_.lanes.operations();
    work();
    entry.communicates = context_.lanes.operations() != operations;
    return;
  }
  if (!entry.communicates && !entry.graph && problem_.empty()) {
    try {
      entry.graph = context_.compute->capture(work);
    } catch (const Error& error) {
      problem_ = error.what();  // Nothing has run, and a fault of the work itself recurs in the plain run.
    }
  }
  if (entry.graph) {
    entry.graph->launch();
    ++launches_;
  } else {
    work();
  }
}

}  // namespace trainer
