// The weights that a rank's blocks read. Under ZeRO each rank updates only its shards: whole segments are
// then gathered after each update, and at stage 3 the large ones instead just before each use.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "comm/collectives/lane.h"
#include "trainer/engine/flat_layout.h"
#include "trainer/engine/memory_planner.h"
#include "trainer/engine/window.h"

namespace trainer {

class Weights {
 public:
  Weights(MemoryPlanner& planner, const Stage& stage, DType precision, const EngineOptions& options);

  const FlatLayout& layout() const { return layout_; }
  const Tensor& flat() const { return flat_; }
  // Adds what a step that acquires these blocks sends, its update included.
  void plan_traffic(const std::vector<size_t>& uses, Traffic& traffic) const;

  // Comes before all calls below.
  void start(Device& device, Stream& compute, Lane& lane);

  // Announces the blocks that will be acquired, in order.
  void begin(std::vector<size_t> uses);
  // Whether `acquire` does nothing but return fixed views.
  bool is_capturable() const;
  // They are valid until the next call.
  const SegmentViews& acquire(size_t block);

  // Before and after compute work that writes this rank's shards.
  void will_change();
  void changed();

 private:
  // Which block is at each end of the window, and the gathers that a list of uses takes.
  class ResidentBlocks {
   public:
    using Gather = std::function<void(size_t block, int side)>;

    // Returns the block's side.
    int admit(const Window& window, size_t block, const Gather& gather);
    void prefetch(const Window& window, size_t block, const Gather& gather);

   private:
    std::array<std::optional<size_t>, 2> blocks_;
    int current_ = 0;
  };

  // The gather, after an update, of the whole segments that one block is the first to use.
  struct Refresh {
    size_t block = 0;
    std::vector<size_t> segments;
    std::unique_ptr<Event> done;
    std::function<void()> start;
  };

  void start_refreshes(size_t count);
  void await_refreshes_for(size_t block);
  std::optional<size_t> next_use(const std::vector<size_t>& uses, size_t position) const;
  void gather(size_t block, int side);

  const Stage& stage_;
  bool overlap_;
  bool has_other_lanes_;  // Whether a forward pass also communicates along the tensor or the pipeline axis.
  FlatLayout layout_;
  Window window_;
  Tensor flat_;
  Tensor in_flight_;
  SegmentViews views_;

  Stream* compute_ = nullptr;
  Lane* lane_ = nullptr;
  std::vector<size_t> uses_;
  size_t position_ = 0;
  ResidentBlocks resident_;
  std::array<std::unique_ptr<Event>, 2> arrived_;
  std::vector<Refresh> refreshes_;  // In the order of the blocks.
  size_t refreshes_started_ = 0;
  size_t refreshes_awaited_ = 0;  // By the compute stream.
};

}  // namespace trainer
