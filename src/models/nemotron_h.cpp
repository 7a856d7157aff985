// Nemotron-H and Nemotron 3. A layer is just one block: Mamba-2, attention or a feed-forward.
// Nothing is rotated, whatever the keys say.

#include "models/architectures.h"

namespace suri::models {

void nemotron_h(Builder& model) {
  const Keys& keys = model.keys;
  keys.pass_over({"moe_latent_size", "attention.head_count", "attention.head_count_kv",
                  "attention.key_length", "attention.value_length"});
  if (keys.has("attention.layer_norm_epsilon"))
    model.default_epsilon = keys.positive("attention.layer_norm_epsilon");
  const FeedForwardOptions feeding{
      .activation = Activation::relu_squared,
      .gated = false,
      .routing = {.is_adjustable = true, .sigmoid = true, .renormalize = false}};
  ValueId x = embed(model);
  model.for_layers([&](int /*layer*/) {
    if (model.has("ssm_in")) {
      x = mamba2(model, model.norm("attn_norm", x), {.residual = x});
    } else if (!model.has("attn_output")) {
      x = narrow_if_last(model, x);
      x = feed_forward(model, model.norm("attn_norm", x), feeding, {.residual = x});
    } else {
      x = attention(model, model.norm("attn_norm", x), {}, {.residual = x});
      // A prediction layer has two blocks.
      if (model.has("post_attention_norm"))
        x = feed_forward(model, model.norm("post_attention_norm", x), feeding, {.residual = x});
    }
  });
  predict_tokens(model, final_norm(model, x));
}

}  // namespace suri::models
