#include "models/decoder.h"

namespace suri::models {

void build(Builder& model, const Decoder& decoder) {
  ValueId x = embed(model, decoder.embedding_scale, decoder.learned_positions);
  model.for_layers([&](int /*layer*/) {
    AttentionOptions attending = decoder.attention;
    attending.window = read_window(model);
    x = attention(model, model.norm("attn_norm", x), attending,
                  {.scale = decoder.residual_scale, .residual = x});
    x = feed_forward(model, model.norm("ffn_norm", x), decoder.feed_forward,
                     {.scale = decoder.residual_scale, .residual = x});
  });
  predict_tokens(model, model.norm("output_norm", x), {.scale = decoder.logit_scale});
}

}  // namespace suri::models
