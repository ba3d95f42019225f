// Where a rank's blocks add their gradients, and how those are summed over micro-batches and replicas.
//
// Blocks write fp32. Usually they add straight into one flat buffer, which is reduced in chunks during the
// last backward pass. Where that buffer is sharded (ZeRO 2 and 3) or 16-bit, each backward pass of a block
// instead fills a window, which is reduced if need be and added to the buffer while the next block runs.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "comm/collectives/chunked_reducer.h"
#include "comm/collectives/lane.h"
#include "core/update/kernels.h"
#include "trainer/engine/flat_layout.h"
#include "trainer/engine/memory_planner.h"
#include "trainer/engine/window.h"

namespace trainer {

class Gradients {
 public:
  Gradients(MemoryPlanner& planner, const Model& model, const Stage& stage, const EngineOptions& options);

  const FlatLayout& layout() const { return layout_; }
  // Holds this rank's shards of the sums, after `finish`.
  const Tensor& summed() const { return send_buffer_.empty() || scatters_ ? flat_ : send_buffer_; }
  // Adds what a step sends in which these blocks run backward.
  void plan_traffic(const std::vector<size_t>& blocks, Traffic& traffic) const;

  // Comes before all calls below.
  void start(Device& device, Stream& compute, UpdateKernels& kernels, Lane& lane);

  void clear();
  // Whether the next two calls do nothing but return fixed views.
  bool is_capturable(bool complete) const {
    return window_.size() == 0 && !(complete && reduces_ && overlap_);
  }
  const SegmentViews& destinations(size_t block);
  // After each backward pass of a block; `complete` marks its last of the step.
  void ready(size_t block, bool complete);
  // Makes later compute work wait for the sums.
  void finish();

 private:
  std::vector<int64_t> chunk_ends(const Model& model, double chunk_bytes) const;
  void reduce_window(size_t block);
  // Sends these parts of the buffer as one group, in 16 bits if the options say so.
  void reduce(const Tensor& buffer, std::span<const ChunkedReducer::Chunk> chunks);
  void add_window_to_flat(int side);

  const Stage& stage_;
  bool overlap_;
  bool scatters_;  // Whether windows are reduced.
  bool reduces_;   // Whether the flat buffer is.
  FlatLayout layout_;
  Tensor flat_;
  Window window_;
  Tensor in_flight_;
  Tensor send_buffer_;  // A 16-bit copy for sending: of the window if that is reduced, or else of the flat
                        // buffer.
  SegmentViews views_;
  ChunkedReducer reducer_;

  Stream* compute_ = nullptr;
  UpdateKernels* kernels_ = nullptr;
  Lane* lane_ = nullptr;
  int64_t chunks_sent_ = 0;  // In this step.
  int side_ = 0;
  std::array<std::optional<size_t>, 2> waiting_;  // The block at each end that has not been added yet.
  std::array<std::unique_ptr<Event>, 2> reduced_;
};

}  // namespace trainer
