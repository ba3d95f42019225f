// The one table of logical parameters, from which initialisation, the flat buffers and checkpoints derive.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/region.h"
#include "core/tensor.h"
#include "trainer/model/options.h"

namespace trainer {

// Which axis tensor parallelism cuts.
enum class Split : uint8_t { kReplicated, kRows, kColumns };

// A place in a segment.
struct Storage {
  size_t segment = 0;
  int64_t offset = 0;
  int64_t rows = 0;  // 0 for a tensor that the model does not have.
  int64_t cols = 1;
};

struct Parameter {
  std::string name;
  std::vector<int64_t> shape;  // [out, in] or [out], without padding.
  float initial_mean = 0;
  float initial_deviation = 0;
  bool decay = false;
  Split split = Split::kReplicated;
  bool hidden = false;  // A matrix of a layer.
  bool partial_gradient =
      false;        // It is replicated, but each rank of a tensor group sees only some of its uses.
  Storage storage;  // Assigned by the table, like the next.
  Region region;    // What this rank of the tensor group stores.

  int64_t inputs() const { return shape.size() == 2 ? shape[1] : 1; }
  int64_t size() const { return shape[0] * inputs(); }
};

class ParameterTable {
 public:
  explicit ParameterTable(const ModelOptions& options = {})
      : share_(options.share), small_up_to_(options.small_up_to) {}

  // A segment holds one block's tensors, or one tensor that blocks share. Add them in order of first use.
  size_t add_segment();
  // Stores this rank's shares of `fused` one above the other, followed by zero rows up to a multiple of
  // `row_multiple`. A tied tensor is added once, and its storage handed to each user.
  Storage add(size_t segment, std::vector<Parameter> fused, int64_t row_multiple = 1);

  // The segment that holds the small tensors which were added to `segment`, if there were any.
  std::optional<size_t> small_part_of(size_t segment) const;
  bool is_small(size_t segment) const;

  const TensorShare& share() const { return share_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  // In elements, padding included.
  const std::vector<int64_t>& segment_sizes() const { return segment_sizes_; }
  // In elements, without padding.
  int64_t parameter_count() const;

 private:
  TensorShare share_;
  int64_t small_up_to_;
  std::map<size_t, size_t> small_parts_;
  std::vector<Parameter> parameters_;
  std::vector<int64_t> segment_sizes_;
};

// Where the weights, or the gradients, of each segment are during one call of a block.
struct SegmentViews {
  std::vector<Tensor> segments;

  Tensor operator[](const Storage& storage) const;
};

}  // namespace trainer
