// How transformers spells each architecture: its config keys, and the names and layouts of its tensors.
// Import and export both follow these tables.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "trainer/model/parameter_table.h"
#include "trainer/model/spec.h"

namespace trainer {

struct Format {
  struct SizeKey {
    const char* key;
    int64_t ModelSpec::* field;
    int64_t fallback;        // 0 is four times the width.
    const char* alias = "";  // transformers accepts it too, and it then wins.
  };

  // Has a weight, and a bias if the model does.
  struct Module {
    std::string name;
    std::vector<std::string> parts;  // Ours, side by side along the output axis.
    bool transposed = false;         // The weight is stored [in, out].
  };

  // The names of the tensors, which several architectures may share.
  struct Naming {
    std::string prefix;  // Goes before all names but the head's; a model saved without its head lacks it.
    std::vector<Module> inputs;
    std::string layers;  // Goes before a layer's number.
    std::vector<Module> layer;
    Module final_norm;
    std::vector<std::string>
        buffers;  // The endings of tensors that old files store, and that are no weights.
  };

  std::string model_type;  // Also our name of the architecture.
  std::string title;
  std::string model_class;
  Naming naming;
  std::vector<SizeKey> sizes;
  const char* epsilon_key;
  const char* activation_key;
  std::vector<std::pair<std::string, Activation>> activations;  // The first is the default.
  std::vector<std::pair<const char*, bool>> required;           // Switches of which we have one side.
  std::vector<const char*> dropouts;
  bool always_biased = false;
  const char* attention_bias_key = nullptr;
  const char* mlp_bias_key = nullptr;
  int64_t default_kv_heads = 0;  // 0 follows from the sizes, as with the next.
  int64_t default_head_dim = 0;
  bool heads_divide_width = false;  // Or transformers refuses the config.
  bool may_slide = false;           // Its configs can ask for a sliding window.
};

const std::vector<Format>& formats();
const Format& format_of(const ModelSpec& spec);

// One tensor of transformers, and the logical parameters that it is made of.
struct ForeignTensor {
  std::string name;
  std::vector<Parameter> parts;
  bool transposed = false;

  int64_t outputs() const;
  int64_t inputs() const { return parts.front().inputs(); }
  std::vector<int64_t> shape() const;
};

inline constexpr const char* kForeignHead = "lm_head.weight";

// The token embedding comes first. Biases that the format always has are listed even if the model lacks them.
std::vector<ForeignTensor> foreign_tensors(const ModelSpec& spec, bool with_prefix = true);

}  // namespace trainer
