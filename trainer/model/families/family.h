// A family is the data that tells one architecture from another: its defaults, the settings of each layer,
// and how transformers spells its config and its tensors. Each family has one file in this folder.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "trainer/model/spec.h"
#include "trainer/nn/layer_spec.h"

namespace trainer {

// A key of config.json that holds one member of a ModelSpec.
struct HfKey {
  const char* name;
  std::variant<int64_t ModelSpec::*, double ModelSpec::*, bool ModelSpec::*, Activation ModelSpec::*,
               std::optional<int64_t> ModelSpec::*, std::optional<bool> ModelSpec::*>
      member;
  // A second name that transformers accepts, and prefers where a config has both.
  const char* alias = nullptr;
};

// A module of transformers. It has a weight, and a bias if the model gives it one.
struct HfModule {
  std::string name;
  // Our names of the parameters that it holds, side by side along the output axis.
  std::vector<std::string> parts;
  // Whether the weight is stored as [in, out].
  bool transposed = false;
};

// The names of a family's tensors. A module whose parameters a model lacks is left out for that model.
struct HfTensorNames {
  // This goes before every name but the head's. A model that was saved without its head lacks it.
  std::string prefix;
  std::vector<HfModule> inputs;
  // This goes before a layer's number.
  std::string layer_prefix;
  std::vector<HfModule> layer;
  HfModule final_norm;
  // Tensors whose names end in one of these are buffers that old files store, and are ignored.
  std::vector<std::string> buffers;
};

// How transformers spells a family. Import and export both follow it. The `model_type` is the family's name.
struct HfFormat {
  std::string title;  // Messages call the family by this name.
  std::string model_class;
  // What transformers assumes for a key that a config leaves out. An `ffn_hidden_size` of 0 stands for four
  // times the width. A setting that has no key can be exported only at this value.
  ModelSpec defaults;
  // An export writes the keys in this order. A family with rotary positions gets their keys without asking.
  std::vector<HfKey> keys;
  // An export writes the first name that an activation has here.
  std::vector<std::pair<std::string, Activation>> activations;
  // A config that gives one of these flags the other value is refused.
  std::vector<std::pair<const char*, bool>> fixed_flags;
  // An import ignores these keys, and an export sets them to 0.
  std::vector<const char*> dropout_keys;
  HfTensorNames tensors;
  // Whether transformers always has biases, so that a model without them is exported with zeros.
  bool always_biased = false;
  // Whether transformers refuses a number of heads that does not divide the width.
  bool heads_divide_width = false;
  // Whether a config can ask for a sliding window, which is then refused.
  bool may_ask_for_sliding_window = false;
  // The start and end token that an export names if the model has no tokenizer.
  std::optional<int64_t> usual_end_token;
};

enum class Positions : uint8_t { kRotary, kLearned };

struct ModelFamily {
  std::string name;           // The value of model.arch.
  std::string task = "text";  // A row of the registry in tasks/task.cc.
  // The settings of a model from scratch, where the config gives none.
  ModelSpec defaults;
  NormKind norm = NormKind::kRms;
  Positions positions = Positions::kRotary;
  // Whether model.num_key_value_heads and model.head_dim may differ from what the heads and the width imply.
  bool free_head_shape = true;
  LayerSpec (*layer)(const ModelSpec& spec, int64_t index) = nullptr;
  std::optional<HfFormat> hugging_face;
};

// Every family, in the order in which model.arch lists them. The first is the default.
const std::vector<ModelFamily>& all_families();

// `family_named` and `family_of` throw an InputError for a name that no family has.
const ModelFamily& family_named(std::string_view name);
inline const ModelFamily& family_of(const ModelSpec& spec) { return family_named(spec.arch); }

// The pre-norm layer that a spec's settings describe. A family's `layer` starts from it.
LayerSpec standard_layer(const ModelSpec& spec);

namespace families {

ModelFamily gpt2();
ModelFamily llama();
ModelFamily qwen2();
ModelFamily qwen3();
ModelFamily speech();

// Many families have Llama's tensor names and config keys. `more_keys` follow those that all of them share.
HfFormat llama_style_format(const std::string& title, const ModelSpec& defaults,
                            const std::vector<HfKey>& more_keys);

}  // namespace families
}  // namespace trainer
