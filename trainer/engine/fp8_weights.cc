#include "trainer/engine/fp8_weights.h"

namespace trainer {

Fp8Weights::Fp8Weights(MemoryPlanner& planner, Kernels& kernels, ParameterStore& store)
    : kernels_(kernels),
      weights_(store.table().fp8_matrices().size()),
      matrices_of_(store.stage().segments_of.size()),
      is_fresh_(matrices_of_.size()) {
  const BatchGeometry& geometry = store.options().geometry;
  if (weights_.empty() || !store.options().keeps_fp8_weights ||
      geometry.micro_batches(geometry.global_size) == 1)
    return;
  std::vector<std::vector<Storage>> in_segment(store.table().segments().size());
  for (const Storage& matrix : store.table().fp8_matrices()) in_segment[matrix.segment].push_back(matrix);
  for (const auto& [first, end] : store.stage().chunks) {
    for (size_t block = first; block < end; ++block) {
      for (const size_t segment : store.stage().segments_of[block]) {
        if (!store.weights().layout().is_whole(segment)) continue;
        for (const Storage& matrix : in_segment[segment]) {
          weights_[matrix.fp8_index] =
              Fp8Codes::take(planner.device, Fp8Format::kE4M3, matrix.rows, matrix.cols);
          matrices_of_[block].push_back(matrix);
        }
      }
    }
  }
  planner.account("FP8 weights");
}

void Fp8Weights::invalidate() { is_fresh_.assign(is_fresh_.size(), false); }

void Fp8Weights::refresh(size_t block, const SegmentViews& views) {
  if (is_fresh_[block]) return;
  is_fresh_[block] = true;
  for (const Storage& matrix : matrices_of_[block])
    kernels_.fp8().cast(views[matrix], weights_[matrix.fp8_index]);
}

}  // namespace trainer
