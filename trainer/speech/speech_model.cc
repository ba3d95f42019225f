#include "trainer/speech/speech_model.h"

#include <algorithm>
#include <utility>

#include "trainer/model/layer.h"
#include "trainer/speech/speech_head.h"
#include "trainer/speech/speech_input.h"

namespace trainer {

Model build_speech_model(const ModelSpec& spec, const ModelOptions& options, const SpeechBounds& bounds,
                         const SpecAugment& augment) {
  ensure(!options.share.sequence, "speech has no sequence parallelism");
  Model model{ParameterTable(options)};
  model.blocks.push_back(std::make_unique<SpeechInput>(model.table, spec, options, bounds, augment));
  for (int64_t index = 0; index < spec.num_layers; ++index) {
    model.blocks.push_back(std::make_unique<Layer>(model.table, spec, options, static_cast<uint16_t>(index)));
  }
  auto head = std::make_unique<SpeechHead>(model.table, spec, options, bounds);
  const int64_t classes = head->padded_classes();
  model.blocks.push_back(std::move(head));

  const LayerShape shape = layer_shape(spec, options);
  model.width = spec.hidden_size;
  model.limits = {.precision = options.precision,
                  .max_rows = options.rows(),
                  .max_width = std::max({shape.width, shape.attention.qkv_width(), shape.expanded_width,
                                         spec.front_end.inputs(), classes}),
                  .attention = shape.attention,
                  .attention_dropout = options.attention_dropout > 0,
                  .plainly_causal = false};
  model.result_bytes = layout_bytes<SpeechResults>(options.micro_batch_size, options.seq_length);
  model.shortened = [=](int64_t length) {
    ModelOptions shorter = options;
    shorter.seq_length = length;
    return build_speech_model(spec, shorter, bounds, augment);
  };
  return model;
}

}  // namespace trainer
