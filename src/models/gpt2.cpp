// GPT-2.

#include "models/architectures.h"
#include "models/decoder.h"

namespace suri::models {

void gpt2(Builder& model) {
  model.norm_kind = Normalizer::Kind::layer;
  build(model, {.learned_positions = true,
                .feed_forward = {.activation = Activation::gelu_tanh, .gated = false}});
}

}  // namespace suri::models
