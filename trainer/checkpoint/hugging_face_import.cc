#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <memory>
#include <set>

#include "trainer/checkpoint/gpt2_format.h"
#include "trainer/checkpoint/hugging_face.h"
#include "trainer/checkpoint/json_file.h"
#include "trainer/checkpoint/safetensors.h"

namespace trainer {
namespace {

namespace fs = std::filesystem;

std::set<std::string> weight_files(const fs::path& folder) {
  if (fs::exists(folder / "model.safetensors")) return {"model.safetensors"};
  const fs::path index = folder / "model.safetensors.index.json";
  if (!fs::exists(index)) {
    throw InputError(fmt::format(
        "{}: has no model.safetensors; save the model with save_pretrained to get one", folder.string()));
  }
  return read_json(read_file(index), index, [](const Json& json) {
    std::set<std::string> names;
    for (const Json& name : json.at("weight_map")) names.insert(name.get<std::string>());
    return names;
  });
}

// Where one logical parameter lies within a stored tensor.
struct Location {
  const StoredTensor* tensor = nullptr;
  int64_t first_output = 0;
  bool transposed = false;

  void read(int64_t inputs, int64_t first, std::span<float> values) const {
    if (!transposed) {
      tensor->read(first_output * inputs + first, values);
      return;
    }
    const int64_t all_outputs = tensor->shape[1];
    while (!values.empty()) {
      const int64_t column = first % inputs;
      const int64_t count = std::min(inputs - column, std::ssize(values));
      tensor->read(column * all_outputs + first_output + first / inputs, values.first(count), all_outputs);
      values = values.subspan(count);
      first += count;
    }
  }
};

bool same_values(const StoredTensor& a, const StoredTensor& b) {
  std::vector<float> row_a(a.shape[1]);
  std::vector<float> row_b(a.shape[1]);
  for (int64_t row = 0; row < a.shape[0]; ++row) {
    a.read(row * a.shape[1], row_a);
    b.read(row * a.shape[1], row_b);
    if (row_a != row_b) return false;
  }
  return true;
}

// A tensor that nothing reads would be dropped in silence.
void check_leftover(const TensorFiles& files, const StoredTensor& leftover, const StoredTensor& token_table) {
  if (is_gpt2_mask(leftover.name)) return;
  if (leftover.name != kGpt2Head) {
    throw InputError(fmt::format("{}: tensor {} is no part of the GPT-2 that config.json describes",
                                 leftover.file.string(), leftover.name));
  }
  if (!same_values(token_table, files.at(kGpt2Head, token_table.shape))) {
    throw InputError(
        fmt::format("{}: {} differs from {}, yet config.json ties them; set tie_word_embeddings to false",
                    leftover.file.string(), kGpt2Head, token_table.name));
  }
}

}  // namespace

StoredModel import_hugging_face(const fs::path& folder) {
  StoredModel model{.spec = read_gpt2_config(folder / "config.json")};
  auto files = std::make_shared<TensorFiles>();
  for (const std::string& name : weight_files(folder)) files->add(folder / name);

  const bool bare = files->tensors().contains("wte.weight");
  std::map<std::string, Location> locations;
  std::set<std::string> used;
  for (const ForeignTensor& foreign : gpt2_tensors(model.spec, bare ? "" : kGpt2Prefix)) {
    const StoredTensor& tensor = files->at(foreign.name, foreign.shape());
    used.insert(foreign.name);
    for (int64_t part = 0; part < std::ssize(foreign.parts); ++part) {
      locations[foreign.parts[part]] = {&tensor, part * foreign.outputs, foreign.transposed};
    }
  }
  const StoredTensor& token_table = *locations.at("token_embedding.weight").tensor;
  for (const auto& [name, tensor] : files->tensors()) {
    if (!used.contains(name)) check_leftover(*files, tensor, token_table);
  }

  model.precision = token_table.dtype.value_or(DType::kF32);
  model.weights = [files, locations](const Parameter& parameter, int64_t first, std::span<float> values) {
    locations.at(parameter.name).read(parameter.inputs(), first, values);
  };
  return model;
}

}  // namespace trainer
