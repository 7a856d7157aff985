#include "models/decoder.h"

namespace suri::models {

void build(Builder& model, const Decoder& decoder) {
  ValueId x = model.embed(decoder.embedding_scale, decoder.learned_positions);
  model.for_layers([&](int layer) {
    AttentionOptions attention = decoder.attention;
    attention.window = model.window(layer);
    x = model.attention(model.norm("attn_norm", x), attention,
                        {.scale = decoder.residual_scale, .residual = x});
    x = model.feed_forward(model.norm("ffn_norm", x), decoder.activation,
                           {.scale = decoder.residual_scale, .residual = x});
  });
  model.predict_tokens(model.norm("output_norm", x), {.scale = decoder.logit_scale});
}

}  // namespace suri::models
