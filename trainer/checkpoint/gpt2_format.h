// How transformers spells a GPT-2: its config.json, and the names and layouts of its tensors.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "trainer/model/spec.h"

namespace trainer {

// A setting that changes the maths and is not supported is refused by name.
ModelSpec read_gpt2_config(const std::filesystem::path& file);
std::string gpt2_config_text(const ModelSpec& spec, DType dtype);

// One tensor of transformers, and the logical parameters that it is made of.
struct ForeignTensor {
  std::string name;
  std::vector<std::string> parts;  // Side by side along the output axis.
  int64_t outputs = 0;             // Of each part.
  int64_t inputs = 0;              // 0 for a vector.
  bool transposed = false;         // Stored [in, out].

  std::vector<int64_t> shape() const;
};

inline constexpr std::string_view kGpt2Prefix = "transformer.";
inline constexpr const char* kGpt2Head = "lm_head.weight";

// With the biases, which transformers' GPT-2 always has. `prefix` goes before all names but the head's.
std::vector<ForeignTensor> gpt2_tensors(const ModelSpec& spec, std::string_view prefix = kGpt2Prefix);

// The causal masks that old files store beside the weights.
bool is_gpt2_mask(const std::string& name);

}  // namespace trainer
