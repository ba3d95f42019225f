// The speech encoder: layer norms, rotary positions, GELU and biases. transformers has no model like it.
#include "trainer/model/families/family.h"

namespace trainer::families {
namespace {

LayerSpec layer(const ModelSpec& spec, int64_t /*index*/) { return standard_layer(spec); }

}  // namespace

ModelFamily speech() {
  return {.name = "speech",
          .task = "speech",
          .defaults = {.bias = true,
                       .tie_embeddings = false,
                       .norm_epsilon = 1e-5,
                       .activation = Activation::kGelu},
          .norm = NormKind::kLayer,
          .layer = layer};
}

}  // namespace trainer::families
