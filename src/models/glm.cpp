// GLM-4 and GLM-OCR, with a norm after each block as well as before; and GLM-4.5, with experts.

#include "models/architectures.h"
#include "models/decoder.h"
#include "models/rotation.h"

namespace suri::models {

void glm4(Builder& model) {
  // Conversion reorders the channels of the models that read images.
  const auto pairing =
      has_rotary_sections(model) ? Rotation::Pairing::halves : Rotation::Pairing::adjacent;
  const AttentionOptions attending{.rotation = model.add(scaled_rotation(model, pairing))};
  ValueId x = embed(model);
  model.for_layers([&](int /*layer*/) {
    x = model.norm("post_attention_norm",
                   attention(model, model.norm("attn_norm", x), attending, {}), x);
    x = model.norm("post_ffw_norm", feed_forward(model, model.norm("ffn_norm", x), {}, {}), x);
  });
  predict_tokens(model, final_norm(model, x));
}

void glm4moe(Builder& model) {
  const Rotation rotation = scaled_rotation(model, Rotation::Pairing::halves);
  build(model, {.attention = {.rotation = model.add(rotation), .head_norms = true},
                .feed_forward = {
                    .routing = {.is_adjustable = true, .sigmoid = true, .renormalize = false}}});
}

}  // namespace suri::models
