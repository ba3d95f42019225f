// Every tensor that training keeps on the device. Laid out in a counting arena, it is the exact memory plan.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/arena.h"
#include "trainer/data/batch.h"
#include "trainer/engine/placement.h"
#include "trainer/model/block.h"

namespace trainer {

// Numbers that a step sums over all ranks at no extra cost, such as wishes to save or to stop.
using Votes = std::array<double, 8>;

// The few numbers that pass between host and device each step. Kernels read and write them in device memory.
struct StepValues {
  StepTotals totals;
  Votes votes{};
  float gradient_scale = 0;
};

// Device views of the parts of one StepValues.
struct StepTensors {
  explicit StepTensors(Arena& arena);

  Tensor all;
  Tensor summed;  // The totals and the votes.
  Tensor totals;
  Tensor loss_sum;
  Tensor gradient_squares;
  Tensor gradient_scale;
};

// What one micro-batch keeps between its forward and its backward pass.
struct ActivationSlot {
  ActivationSlot(Arena& arena, const Model& model, const BatchGeometry& geometry);

  Tensor micro_batch;  // Bytes.

  std::vector<Tensor> boundaries;  // Block i reads entry i and writes entry i + 1; the two ends are empty.
  std::vector<Tensor> saved;
};

struct EngineMemory {
  EngineMemory(Arena& arena, const Device& device, const Model& model, const BatchGeometry& geometry,
               const PlacementOptions& options);

  std::unique_ptr<Placement> placement;  // Weights, gradients and the optimizer.
  StepTensors step;
  ActivationSlot activations;
  Tensor grad;  // [N, C]
  Tensor scratch;
  Tensor workspace;
};

}  // namespace trainer
