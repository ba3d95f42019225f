// Every tensor that a rank keeps for training. Laid out in counting arenas, it is the exact memory plan.
#pragma once

#include <cstdint>
#include <vector>

#include "trainer/engine/placement.h"

namespace trainer {

// What one micro-batch keeps between its forward and its backward pass over one chunk.
struct Activations {
  Activations(Arena& arena, const Model& model, const BatchGeometry& geometry, BlockRange blocks);

  Tensor micro_batch;  // Bytes.
  std::vector<Tensor>
      boundaries;  // The chunk's block i reads entry i and writes the next; the model's ends are empty.
  std::vector<Tensor> saved;
};

PipelineShape pipeline_shape(const EngineOptions& options, int64_t micro_batches, bool training);

struct EngineMemory {
  // The model and the options must outlive it.
  EngineMemory(MemoryPlanner& planner, const Device& device, const Model& model,
               const EngineOptions& options);

  Stage stage;
  StepTensors step;
  Placement placement;
  std::vector<std::vector<Activations>> slots;  // Each as every one of the stage's chunks sees it.
  std::vector<Tensor> p2p_buffers;              // [N, C] each
  Tensor grad;                                  // [N, C]
  std::array<Tensor, 2> all_rows;               // For a tensor group that splits the rows of the above.
  Tensor scratch;
  Tensor results;       // Bytes; only the last stage has them.
  Tensor host_results;  // A row of those for each micro-batch.
  Tensor workspace;
  Tensor host_step;
  Tensor device_staging;  // fp32, like the next: state passes through them on its way in and out.
  Tensor host_staging;
};

}  // namespace trainer
