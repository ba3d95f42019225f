#include "trainer/engine/gradients.h"

#include <algorithm>
#include <utility>

#include "core/profile/phase_timer.h"

namespace trainer {

Gradients::Gradients(MemoryPlanner& planner, const Model& model, const Stage& stage,
                     const EngineOptions& options)
    : stage_(stage),
      overlap_(options.reduction.overlap),
      scatters_(options.zero_stage >= 2 && stage.shards > 1),
      reduces_(!scatters_ && options.mesh.data > 1 && !options.local),
      layout_(stage, scatters_ ? FlatLayout::Sharded::kAll : FlatLayout::Sharded::kNone),
      flat_(planner.take("gradients",
                         options.reduction.fp32_accumulation ? DType::kF32 : model.limits.precision,
                         options.trains() ? layout_.size() : 0)),
      window_(stage, [&](size_t) { return !flat_.empty() && (scatters_ || flat_.dtype != DType::kF32); }),
      in_flight_(planner.take("gradients in transit", DType::kF32, window_.size())),
      reducer_(chunk_ends(model, options.reduction.chunk_bytes), layout_.complete_after_each_block(),
               overlap_, [this](std::span<const ChunkedReducer::Chunk> chunks) { reduce(flat_, chunks); }) {
  const Tensor& sent = scatters_ ? in_flight_ : flat_;
  if (!options.reduction.fp32_transfer && (scatters_ || reduces_) && sent.dtype != model.limits.precision) {
    send_buffer_ = planner.take("gradients in transit", model.limits.precision, sent.size());
  }
  views_ = flat_.empty() ? SegmentViews{} : layout_.views(flat_);
}

std::vector<int64_t> Gradients::chunk_ends(const Model& model, double chunk_bytes) const {
  if (stage_.shards == 1 && chunk_bytes > 0) return even_chunk_ends(layout_.size(), chunk_bytes);
  std::vector<int64_t> starts = {layout_.size()};
  if (stage_.shards > 1) {
    for (const size_t segment : stage_.use_order) {
      for (const Bucket& bucket : stage_.segments[segment].buckets)
        starts.push_back(layout_.offset(segment) + bucket.offset);
    }
  } else {
    for (const Parameter& parameter : model.table.parameters()) {
      const Storage& storage = parameter.storage;
      if (stage_.segments[storage.segment].size > 0)
        starts.push_back(layout_.offset(storage.segment) + storage.offset);
    }
  }
  std::ranges::sort(starts);
  return {starts.begin() + 1, starts.end()};
}

void Gradients::plan_traffic(const std::vector<size_t>& blocks, Traffic& traffic) const {
  if (scatters_) {
    const int64_t width = size_of(send_buffer_.empty() ? DType::kF32 : send_buffer_.dtype);
    for (const size_t block : blocks) traffic.scatter_or_gather(window_.need(block) * width);
  } else if (reduces_) {
    stage_.shards > 1 ? traffic.scatter_or_gather(summed().bytes()) : traffic.all_reduce(summed().bytes());
  }
}

void Gradients::start(Device& device, Stream& compute, UpdateKernels& kernels, Lane& lane) {
  compute_ = &compute;
  kernels_ = &kernels;
  lane_ = &lane;
  for (auto& event : reduced_) event = device.create_event();
}

void Gradients::clear() {
  compute_->zero(flat_);
  chunks_sent_ = 0;
}

const SegmentViews& Gradients::destinations(size_t block) {
  if (window_.size() == 0) return views_;
  if (waiting_[side_] && !window_.fit_together(block, *waiting_[side_])) add_window_to_flat(side_);
  side_ = 1 - side_;
  compute_->zero(in_flight_.slice(window_.start(block, side_), window_.need(block)));
  for (const Window::Place& place : window_.places(block, side_)) {
    views_.segments[place.segment] = in_flight_.slice(place.offset, place.size);
  }
  return views_;
}

void Gradients::ready(size_t block, bool complete) {
  if (window_.size() > 0) {
    if (scatters_) reduce_window(block);
    waiting_[side_] = block;
    add_window_to_flat(scatters_ && overlap_ ? 1 - side_ : side_);
  }
  if (complete && reduces_) reducer_.ready_up_to(layout_.complete_after(block));
}

void Gradients::finish() {
  add_window_to_flat(side_);
  if (!reduces_) return;
  reducer_.finish();
  lane_->join();
}

void Gradients::reduce_window(size_t block) {
  std::vector<ChunkedReducer::Chunk> buckets;
  for (const Window::Place& place : window_.places(block, side_)) {
    for (const Bucket& bucket : stage_.segments[place.segment].buckets)
      buckets.push_back({place.offset + bucket.offset, bucket.size});
  }
  if (!buckets.empty()) reduce(in_flight_, buckets);
  lane_->record(*reduced_[side_]);
}

void Gradients::reduce(const Tensor& buffer, std::span<const ChunkedReducer::Chunk> chunks) {
  std::vector<Tensor> sent;
  for (const auto& [first, count] : chunks) {
    sent.push_back((send_buffer_.empty() ? buffer : send_buffer_).slice(first, count));
    if (!send_buffer_.empty()) kernels_->convert({buffer.slice(first, count), sent.back()});
  }
  const Label what{.subject = "gradient chunk", .index = chunks_sent_};
  chunks_sent_ += std::ssize(chunks);
  stage_.shards > 1 ? lane_->reduce_scatter(sent, what) : lane_->all_reduce(sent, what);
}

void Gradients::add_window_to_flat(int side) {
  const std::optional<size_t> block = std::exchange(waiting_[side], {});
  if (!block) return;
  if (scatters_) wait_for_communication(*compute_, *reduced_[side]);
  for (const Window::Place& place : window_.places(*block, side)) {
    if (!scatters_) {
      kernels_->convert({in_flight_.slice(place.offset, place.size),
                         flat_.slice(layout_.offset(place.segment), place.size), /*add=*/true});
      continue;
    }
    for (const Bucket& bucket : stage_.segments[place.segment].buckets) {
      const Tensor sum = layout_.shard(flat_, place.segment, bucket);
      const int64_t first = place.offset + bucket.offset + stage_.shard * sum.size();
      kernels_->convert(
          {(send_buffer_.empty() ? in_flight_ : send_buffer_).slice(first, sum.size()), sum, /*add=*/true});
    }
  }
}

}  // namespace trainer
