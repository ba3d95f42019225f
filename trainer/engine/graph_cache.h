// Replays the kernels of a pass as one recorded graph, which saves the cost of launching each.
#pragma once

#include <compare>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "trainer/engine/actions.h"
#include "trainer/engine/device_context.h"
#include "trainer/nn/block.h"

namespace trainer {

class GraphCache {
 public:
  // A key holds everything that the kernels' arguments depend on. The micro-batch is not part of it, since it
  // is copied into the slot.
  struct Key {
    Action::Kind kind;
    int slot;
    size_t first_block;
    RunMode mode;
    int64_t samples;
    int64_t length;

    auto operator<=>(const Key&) const = default;
  };

  explicit GraphCache(DeviceContext& context) : context_(context) {}

  // `work` must queue the same work whenever it has the same key. Work that communicates is never recorded,
  // since a graph holds one stream.
  void run(const Key& key, const std::function<void()>& work);

  // Returns the number of graphs that were launched since the last call.
  int64_t take_launches() { return std::exchange(launches_, 0); }
  // This says why a graph could not be recorded, after which no other is tried. It is empty otherwise.
  const std::string& problem() const { return problem_; }

 private:
  struct Entry {
    bool communicates = false;
    std::unique_ptr<Graph> graph;  // This is null until the second run.
  };

  DeviceContext& context_;
  std::map<Key, Entry> entries_;
  std::string problem_;
  int64_t launches_ = 0;
};

}  // namespace trainer
