// Muse Glimmer.

#include "convert/decoders/families.h"
#include "convert/decoders/weights.h"
#include "convert/rope.h"

namespace suri {
namespace {

void describe_muse(const Config& config, const ModelKeys& keys) {
  rope_settings(config).expect(R"({"rope_type": "default", "type": "default"})");
  describe_llama(config, keys);
  const int64_t layers = config.count("num_hidden_layers");
  const auto usually_slides = [layers](int64_t layer) { return (layers - 1 - layer) % 4 != 0; };
  const std::vector<int32_t> has_window =
      layers_of_type(config, "sliding_attention", usually_slides);
  // Readers rotate the layers that have a window, and no others.
  const std::vector<double> bases = config.numbers("layer_rope_theta");
  for (int64_t layer = 0; layer < layers; ++layer) {
    const bool rotates = layer < std::ssize(bases) ? bases[layer] != 0 : usually_slides(layer);
    if (rotates == (has_window[layer] == 1)) continue;
    config.reject("layer_rope_theta", "should be zero for the full layers, and for no others");
  }
  keys.count("attention.sliding_window", config.count("sliding_window"));
  keys.counts("attention.sliding_window_pattern", has_window);
  keys.real("logit_scale", config.positive("output_multiplier"));
  keys.real("final_logit_softcapping", config.positive("final_logit_softcapping"));
}

void take_muse(const Config& config, Checkpoint& checkpoint) {
  const DecoderSizes sizes(config);
  // The heads' norms have no weights, and GGUF keeps the queries' scale in their place.
  const auto uniform = [&](double value) {
    const std::vector<float> values(sizes.head, static_cast<float>(value));
    return SourceWeight::of("qk_scale_factor", values).pieces.front();
  };
  const Tensor query_scale = uniform(config.positive("qk_scale_factor"));
  const Tensor key_scale = uniform(1);
  DecoderWeights weights(config, checkpoint, sizes, kInterleaved);
  weights.take([&](int64_t) {
    // The last norm of the model, unlike these, adds no 1.
    weights.norm("input_layernorm", "attn_norm", sizes.width).offset = 1;
    weights.norm("post_attention_layernorm", "post_attention_norm", sizes.width).offset = 1;
    weights.norm("pre_feedforward_layernorm", "ffn_norm", sizes.width).offset = 1;
    weights.norm("post_feedforward_layernorm", "post_ffw_norm", sizes.width).offset = 1;
    checkpoint.add("attn_q_norm.weight", query_scale);
    checkpoint.add("attn_k_norm.weight", key_scale);
    weights.attention();
    weights.linear("self_attn.gate_proj", "attn_gate", {sizes.heads * sizes.head, sizes.width});
    weights.feed_forward("mlp", sizes.hidden);
  });
}

constexpr Architecture kMuseFamily[] = {
    {"muse_glimmer", "muse-glimmer", R"({"head_dim": 128})",
     R"({"hidden_activation": "silu", "attention_bias": false, "post_norm_eps": 1e-8})",
     describe_muse, take_muse},
};

}  // namespace

std::span<const Architecture> muse_family() { return kMuseFamily; }

}  // namespace suri
