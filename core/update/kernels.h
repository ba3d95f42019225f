// The operations on flat buffers that a back end provides: norms, updates, conversions and initial values.
// Like those of core/kernels.h they are queued on a stream, and give the same bits on every call.
#pragma once

#include <array>

#include "core/immovable.h"
#include "core/region.h"
#include "core/tensor.h"
#include "core/update/rules.h"
#include "core/update/tables.h"

namespace trainer {

// What all passes of one update share.
struct UpdateInputs {
  UpdateSettings settings;
  Tensor totals;        // fp64 [2]: one StepSums. Nothing is done unless the settings allow it. Optional.
  Tensor clip_squares;  // fp64 [1], given with `totals`
  Tensor tensors;       // bytes: UpdateTensor records
  Tensor sums;          // fp64 [kMostMeasures * tensors, kTermsPerMeasure]
  Tensor scalars;       // fp32 [tensors, kTensorScalars]
  Tensor factors;       // fp32 [lines], for factored rules
};

// One run of a rule over some tiles. Elements outside them are left alone.
struct UpdatePass {
  static constexpr int kApply = -1;

  UpdateRule rule;
  int measure = kApply;
  UpdateInputs inputs;
  Tensor tiles;          // bytes: FlatTile records
  bool compact = false;  // Whether gradients and weights, too, lie at the tiles' `state` offsets.
  // Gradients and weights may each have any training precision.
  Tensor gradients;
  Tensor weights;
  Tensor master_weights;                  // fp32; if left out, `weights` are fp32 and serve as these
  std::array<Tensor, kStateSlots> state;  // fp32 or bf16, each optional
  Tensor partials;                        // fp64 [tiles, kTermsPerMeasure], written by a measure
};

// The sums of the squared, unscaled gradients in each row and each column. Other lines are left alone.
struct LineSums {
  UpdateInputs inputs;
  Tensor jobs;    // bytes: LineJob records
  Tensor pieces;  // bytes: LinePiece records
  Tensor gradients;
  Tensor sums;  // fp32 [lines]
};

// output = input, plus its old value with `add`, between any training precisions.
struct Conversion {
  Tensor input;
  Tensor output;
  bool add = false;
};

// Copies regions into, or out of, their whole matrices. Both buffers are of any training precision.
struct RegionCopies {
  Tensor moves;  // bytes: RegionMove records
  Tensor parts;
  Tensor wholes;
  bool into_wholes = true;
};

// Element i of the logical tensor = mean + deviation * element i of `random_normals(key, subject, ...)`.
struct NormalFill {
  Tensor output;  // fp32 [region.count]
  Region region;
  int64_t all_columns = 1;
  float mean = 0;
  float deviation = 0;
  RandomKey key;
  uint64_t subject = 0;
};

class UpdateKernels : public Immovable {
 public:
  // partials (fp64 [tiles]) = each counted tile's sum of squared gradients, and 0 for the others
  virtual void sum_squares(const Tensor& tiles, const Tensor& gradients, const Tensor& partials) = 0;
  // Row r of sums (fp64 [ranges, W]) = the sum of the rows of partials (fp64 [any, W]) in IndexRange r.
  virtual void fold(const Tensor& ranges, const Tensor& partials, const Tensor& sums) = 0;
  virtual void run_pass(const UpdatePass& pass) = 0;
  // Stores the scalars that the rule's `prepare` makes, for every tensor.
  virtual void keep_scalars(const UpdateRule& rule, const UpdateInputs& inputs) = 0;

  virtual void sum_lines(const LineSums& args) = 0;
  // Averages epsilon + each line's mean into its factor, and makes a tensor's scalar 0 the mean of its rows'.
  virtual void update_factors(const UpdateInputs& inputs, const Tensor& line_sums, Average average,
                              float epsilon) = 0;

  virtual void convert(const Conversion& args) = 0;
  virtual void copy_regions(const RegionCopies& args) = 0;
  virtual void fill_normal(const NormalFill& args) = 0;
};

template <typename Record>
int64_t count_of(const Tensor& records) {
  return records.bytes() / int64_t{sizeof(Record)};
}

// UpdateInputs as addresses, which a kernel can take.
struct UpdateView {
  explicit UpdateView(const UpdateInputs& inputs)
      : settings(inputs.settings),
        totals(inputs.totals.as<const double>()),
        clip_squares(inputs.clip_squares.as<const double>()),
        tensors(inputs.tensors.as<const UpdateTensor>()),
        tensor_count(count_of<UpdateTensor>(inputs.tensors)),
        sums(inputs.sums.as<const double>()),
        scalars(inputs.scalars.as<float>()),
        factors(inputs.factors.as<float>()) {}

  TRAINER_HOST_DEVICE bool allowed() const {
    return totals == nullptr || settings.allows({totals[0], totals[1]});
  }
  TRAINER_HOST_DEVICE float multiplier() const {
    return totals == nullptr ? 1 : settings.multiplier(*clip_squares);
  }

  // Returns a tensor's values, with the sums of the measures before `measure`, after the rule's `prepare`.
  template <typename Real, typename AnyRule>
  TRAINER_HOST_DEVICE TensorValues<Real> values(const AnyRule& rule, int64_t index, int measure) const {
    const UpdateTensor& tensor = tensors[index];
    TensorValues<Real> result{settings.rate * tensor.rate_multiplier, tensor.decay,
                              static_cast<Real>(tensor.rows), static_cast<Real>(tensor.all_columns)};
    if constexpr (AnyRule::kMeasures) {
      for (int i = 0; i < kMostMeasures * kTermsPerMeasure; ++i) {
        const int from = i / kTermsPerMeasure;
        if (measure != UpdatePass::kApply && from >= measure) continue;
        result.sums[i] =
            static_cast<Real>(sums[(from * tensor_count + index) * kTermsPerMeasure + i % kTermsPerMeasure]);
      }
      for (int i = 0; i < kTensorScalars; ++i) result.scalars[i] = scalars[index * kTensorScalars + i];
    }
    rule.prepare(result);
    return result;
  }

  UpdateSettings settings;
  const double* totals;
  const double* clip_squares;
  const UpdateTensor* tensors;
  int64_t tensor_count;
  const double* sums;
  float* scalars;
  float* factors;
};

}  // namespace trainer
