#include "trainer/model/language_model.h"

#include <algorithm>
#include <utility>

#include "trainer/model/layer.h"
#include "trainer/model/text_head.h"
#include "trainer/model/text_input.h"

namespace trainer {

Model build_language_model(const ModelSpec& spec, const ModelOptions& options) {
  Model model{ParameterTable(options)};
  auto input = std::make_unique<TextInput>(model.table, spec, options);
  const Storage token_table = input->token_table();
  model.blocks.push_back(std::move(input));
  for (int64_t index = 0; index < spec.num_layers; ++index) {
    model.blocks.push_back(std::make_unique<Layer>(model.table, spec, options, static_cast<uint16_t>(index)));
  }
  model.blocks.push_back(std::make_unique<TextHead>(model.table, spec, options, token_table));

  const LayerShape shape = layer_shape(spec, options);
  model.width = spec.hidden_size;
  model.limits = {.precision = options.precision,
                  .max_rows = options.rows(),
                  .max_width = std::max({shape.width, shape.attention.qkv_width(), shape.expanded_width}),
                  .attention = shape.attention,
                  .attention_dropout = options.attention_dropout > 0,
                  .plainly_causal = !options.isolate_documents};
  return model;
}

}  // namespace trainer
