// Every tensor that training keeps on the device. Laid out in a counting arena, it is the exact memory plan.
#pragma once

#include <cstdint>
#include <vector>

#include "core/arena.h"
#include "optim/optimizer.h"
#include "trainer/data/batch.h"
#include "trainer/engine/flat_layout.h"
#include "trainer/model/block.h"

namespace trainer {

// The few numbers that pass between host and device each step. Kernels read and write them in device memory.
struct StepValues {
  StepTotals totals;
  double votes = 0;  // Summed over ranks together with the totals.
  AdamStep update;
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
  Tensor update;
  Tensor gradient_scale;
};

// What one micro-batch keeps between its forward and its backward pass.
struct ActivationSlot {
  ActivationSlot(Arena& arena, const Model& model);

  std::vector<Tensor> boundaries;  // Block i reads entry i and writes entry i + 1; the two ends are empty.
  std::vector<Tensor> saved;
};

struct EngineMemory {
  EngineMemory(Arena& arena, const Device& device, const Model& model, const FlatLayout& layout,
               const BatchGeometry& geometry, const OptimizerOptions& optimizer_options);

  Tensor weights;    // Flat, in the training precision.
  Tensor gradients;  // Flat, fp32.
  Optimizer optimizer;
  StepTensors step;
  Tensor batch;
  ActivationSlot activations;
  Tensor grad;  // [N, C]
  Tensor scratch;
  Tensor workspace;
};

}  // namespace trainer
