// Lists the tensors that transformers stores for a model, from the names that its family gives them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "trainer/checkpoint/safetensors.h"
#include "trainer/checkpoint/stored_model.h"
#include "trainer/model/families/family.h"
#include "trainer/nn/parameter_table.h"

namespace trainer {

// A family that transformers lacks is an InputError.
const HfFormat& hf_format_of(const ModelSpec& spec);

// The model as transformers holds it, which in some families has biases that `spec` lacks.
ModelSpec as_in_transformers(const ModelSpec& spec);

// One tensor of transformers, and the logical parameters that it is made of.
struct HfTensor {
  std::string name;
  std::vector<Parameter> parts;
  bool transposed = false;

  int64_t outputs() const;
  int64_t inputs() const { return parts.front().inputs(); }
  std::vector<int64_t> shape() const;
};

inline constexpr const char* kHfHead = "lm_head.weight";

// The tensors of `as_in_transformers(spec)`. The token embedding comes first.
std::vector<HfTensor> hf_tensors(const ModelSpec& spec, bool with_prefix = true);

// Returns the parameters that lie in `tensors`, each of which `files` must hold in that shape.
TensorSource source_of(const std::shared_ptr<const TensorFiles>& files, const std::vector<HfTensor>& tensors);

// Streams `tensors` from the model into one safetensors file. A parameter that the model lacks is zeros.
void write_hf_tensors(const StoredModel& model, const std::vector<HfTensor>& tensors,
                      const std::filesystem::path& file, DType dtype);

}  // namespace trainer
