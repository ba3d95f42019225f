// The architectures, each a setting of the one layer.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/kernels.h"
#include "trainer/model/layer_spec.h"
#include "trainer/model/spec.h"

namespace trainer {

struct Architecture {
  std::string_view name;
  NormKind norm = NormKind::kRms;
  bool rotary = true;     // Or else learned positions.
  bool qkv_bias = false;  // Even where nothing else has a bias.
  bool qk_norm = false;
  bool causal = true;  // Or else every row sees all of its sample, and the payload is a PaddedBatch.

  // What a model from scratch has unless told otherwise.
  Activation activation = Activation::kSwiGlu;
  bool bias = false;
  bool tie_embeddings = false;
  double norm_epsilon = 1e-6;
};

inline constexpr auto kArchitectures = std::to_array<Architecture>({
    {.name = "gpt2",
     .norm = NormKind::kLayer,
     .rotary = false,
     .activation = Activation::kGelu,
     .bias = true,
     .tie_embeddings = true,
     .norm_epsilon = 1e-5},
    {.name = "llama"},
    {.name = "qwen2", .qkv_bias = true},
    {.name = "qwen3", .qk_norm = true},
    {.name = "speech",
     .norm = NormKind::kLayer,
     .causal = false,
     .activation = Activation::kGelu,
     .bias = true,
     .norm_epsilon = 1e-5},
});

// An unknown name is an InputError.
const Architecture& architecture_of(const ModelSpec& spec);

// The spellings of configs and checkpoints, in the order of the enums.
inline constexpr std::array<std::string_view, 3> kActivationNames = {"gelu", "relu2", "swiglu"};
inline constexpr std::array<std::string_view, 3> kRopeTypeNames = {"default", "linear", "llama3"};

// What is wrong with a shape, if anything, for the caller to report in its own words for the field.
struct SpecFault {
  std::string field;  // As the `model` keys spell it.
  std::string reason;
};
std::optional<SpecFault> find_fault(const ModelSpec& spec);

LayerSpec layer_spec(const ModelSpec& spec, int64_t index);
NormSpec final_norm_spec(const ModelSpec& spec);
bool has_learned_positions(const ModelSpec& spec);

// Radians per position, for each pair of a head's elements; none without rotary positions.
std::vector<double> rotary_frequencies(const ModelSpec& spec);

}  // namespace trainer
