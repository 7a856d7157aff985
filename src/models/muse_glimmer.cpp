// Muse Glimmer: gated attention, and norms after each block. Only the layers with a window rotate.

#include "models/architectures.h"
#include "models/rotation.h"

namespace suri::models {

void muse_glimmer(Builder& model) {
  constexpr float kPostEpsilon = 1e-8F;
  constexpr int kPeriod = 4;
  const Keys& keys = model.keys;
  const float base =
      keys.positive("rope.freq_base_swa", keys.positive("rope.freq_base", RotationDefaults().base));
  const bool has_own_base =
      keys.has("rope.freq_base_swa") && base != keys.positive("rope.freq_base", 0);
  const RotationId rotation =
      model.add(has_own_base ? plain_rotation(model, Rotation::Pairing::adjacent, base)
                             : scaled_rotation(model, Rotation::Pairing::adjacent));
  const auto add_normed = [&](std::string_view tensor, ValueId block, ValueId x) {
    Norm op{block, model.normalizer(tensor, model.width), x};
    op.normalizer.epsilon = kPostEpsilon;
    return model.apply(tensor, std::move(op));
  };
  const ValueId embedded = embed(model);
  ValueId x = model.apply("token_embd_norm", Norm{embedded, model.plain_normalizer(model.width)});
  model.for_layers([&](int /*layer*/) {
    AttentionOptions attending{.head_norms = true,
                               .window = read_window(model, 0, kPeriod),
                               .output_gate = AttentionOptions::OutputGate::own_tensor};
    if (attending.window > 0) attending.rotation = rotation;
    x = add_normed("post_attention_norm",
                   attention(model, model.norm("attn_norm", x), attending, {}), x);
    x = add_normed("post_ffw_norm", feed_forward(model, model.norm("ffn_norm", x), {}, {}), x);
  });
  predict_tokens(
      model, final_norm(model, x),
      soft_capped(keys.positive("final_logit_softcapping", 0), keys.positive("logit_scale", 1)));
}

}  // namespace suri::models
