#include <algorithm>

#include "trainer/checkpoint/gpt2_format.h"
#include "trainer/checkpoint/hugging_face.h"
#include "trainer/checkpoint/safetensors.h"
#include "trainer/model/language_model.h"

namespace trainer {
namespace {

// Holds one tensor in memory at a time.
std::vector<float> assemble(const ForeignTensor& foreign, const ParameterTable& table,
                            const TensorSource& weights) {
  const int64_t inputs = std::max<int64_t>(foreign.inputs, 1);
  const int64_t part_size = foreign.outputs * inputs;
  std::vector<float> values(part_size * foreign.parts.size());  // [out, in]
  for (int64_t part = 0; part < std::ssize(foreign.parts); ++part) {
    const auto parameter = std::ranges::find(table.parameters(), foreign.parts[part], &Parameter::name);
    if (parameter != table.parameters().end()) {
      weights(*parameter, 0, std::span(values).subspan(part * part_size, part_size));
    }
  }
  if (!foreign.transposed) return values;
  const int64_t outputs = std::ssize(values) / inputs;
  std::vector<float> transposed(values.size());
  for (int64_t input = 0; input < inputs; ++input) {
    convert(&values[input], DType::kF32, &transposed[input * outputs], DType::kF32, outputs, inputs);
  }
  return transposed;
}

}  // namespace

void export_hugging_face(const StoredModel& model, const std::filesystem::path& folder, DType dtype) {
  const ParameterTable table = build_language_model(model.spec).table;
  const std::vector<ForeignTensor> tensors = gpt2_tensors(model.spec);
  std::vector<SafetensorsWriter::Entry> entries;
  entries.reserve(tensors.size());
  for (const ForeignTensor& tensor : tensors) entries.push_back({tensor.name, tensor.shape()});

  std::filesystem::create_directories(folder);
  const std::filesystem::path partial = folder / "model.safetensors.partial";
  SafetensorsWriter writer(partial, entries, dtype);
  for (const ForeignTensor& tensor : tensors) writer.append(assemble(tensor, table, model.weights));
  writer.commit();
  rename_durably(partial, folder / "model.safetensors");
  replace_file(folder / "config.json", gpt2_config_text(model.spec, dtype));
}

}  // namespace trainer
