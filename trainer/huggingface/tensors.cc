#include "trainer/huggingface/tensors.h"

#include <fmt/format.h>

#include <map>

#include "trainer/model/language_model.h"

namespace trainer {

const HfFormat& hf_format_of(const ModelSpec& spec) {
  const std::optional<HfFormat>& format = family_of(spec).hugging_face;
  if (!format) throw InputError(fmt::format("transformers has no model like model.arch {}", spec.arch));
  return *format;
}

ModelSpec as_in_transformers(const ModelSpec& spec) {
  ModelSpec theirs = spec;
  if (hf_format_of(spec).always_biased) {
    theirs.bias = true;
    theirs.attention_bias.reset();
  }
  return theirs;
}

int64_t HfTensor::outputs() const {
  int64_t sum = 0;
  for (const Parameter& part : parts) sum += part.shape[0];
  return sum;
}

std::vector<int64_t> HfTensor::shape() const {
  if (parts.front().shape.size() == 1) return {outputs()};
  return transposed ? std::vector{inputs(), outputs()} : std::vector{outputs(), inputs()};
}

std::vector<HfTensor> hf_tensors(const ModelSpec& spec, bool with_prefix) {
  const HfTensorNames& names = hf_format_of(spec).tensors;
  const Model model = build_language_model(as_in_transformers(spec));
  std::map<std::string, const Parameter*> left;
  for (const Parameter& parameter : model.table.parameters()) left[parameter.name] = &parameter;

  std::vector<HfTensor> tensors;
  const auto add = [&](const HfModule& module, const std::string& their_scope,
                       const std::string& our_scope = "") {
    for (const std::string kind : {".weight", ".bias"}) {
      HfTensor tensor{their_scope + module.name + kind, {}, module.transposed && kind == ".weight"};
      for (const std::string& part : module.parts) {
        if (const auto found = left.extract(our_scope + part + kind)) tensor.parts.push_back(*found.mapped());
      }
      if (!tensor.parts.empty()) tensors.push_back(std::move(tensor));
    }
  };
  const std::string prefix = with_prefix ? names.prefix : "";
  for (const HfModule& module : names.inputs) add(module, prefix);
  for (int64_t index = 0; index < spec.num_layers; ++index) {
    for (const HfModule& module : names.layer) {
      add(module, fmt::format("{}{}{}.", prefix, names.layer_prefix, index),
          fmt::format("layers.{}.", index));
    }
  }
  add(names.final_norm, prefix);
  add({"lm_head", {"head"}}, "");
  ensure(left.empty(), "a parameter has no name in transformers");
  return tensors;
}

}  // namespace trainer
