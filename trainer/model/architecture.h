// What the blocks ask about a model. The answers come from its family, in model/families.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/kernels.h"
#include "trainer/model/layer_spec.h"
#include "trainer/model/spec.h"

namespace trainer {

// What the first layer of a family has, for the blocks that do not read a LayerSpec.
struct Architecture {
  NormKind norm = NormKind::kRms;
  bool rotary = true;
  bool qkv_bias = false;
  bool qk_norm = false;
  bool causal = true;
};
const Architecture& architecture_of(const ModelSpec& spec);

// A setting that contradicts the others. The caller reports it together with the place where it was set.
struct SpecFault {
  std::string field;  // The key, without "model.".
  std::string reason;
};
std::optional<SpecFault> find_fault(const ModelSpec& spec);

LayerSpec layer_spec(const ModelSpec& spec, int64_t index);
NormSpec final_norm_spec(const ModelSpec& spec);
bool has_learned_positions(const ModelSpec& spec);

// Radians per position, for each pair of a head's elements. It is empty without rotary positions.
std::vector<double> rotary_frequencies(const ModelSpec& spec);

}  // namespace trainer
