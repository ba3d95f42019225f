// Arranges a job's ranks as pipeline stages x data-parallel replicas x tensor shards, the last adjacent.
#pragma once

#include <array>
#include <cstdint>

namespace trainer {

// kTied joins the first and the last stage, which both hold a tied embedding.
enum class Axis : uint8_t { kWorld, kData, kPipeline, kTensor, kTied };

inline constexpr std::array kAxes = {Axis::kWorld, Axis::kData, Axis::kPipeline, Axis::kTensor, Axis::kTied};

inline const char* name_of(Axis axis) {
  return std::array{"world", "data", "pipeline", "tensor", "tied"}[static_cast<size_t>(axis)];
}

struct Mesh {
  int data = 1;
  int pipeline = 1;
  int tensor = 1;
  int rank = 0;

  int ranks() const { return data * pipeline * tensor; }
  int tensor_rank() const { return rank % tensor; }
  int data_rank() const { return rank / tensor % data; }
  int stage() const { return rank / (tensor * data); }

  // Of the largest group along the axis.
  int size(Axis axis) const {
    return std::array{ranks(), data, pipeline, tensor, pipeline > 1 ? 2 : 1}[static_cast<size_t>(axis)];
  }

  // The same for the ranks of one group: it is the first of them.
  int color(Axis axis) const {
    const int on_first_stage = rank % (tensor * data);
    const int tied = stage() + 1 == pipeline ? on_first_stage : rank;
    return std::array{0, rank - data_rank() * tensor, on_first_stage, rank - tensor_rank(),
                      tied}[static_cast<size_t>(axis)];
  }
};

}  // namespace trainer
