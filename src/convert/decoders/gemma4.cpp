// Gemma 4, whose layers differ in their heads, and whose last layers may store no keys or values.

#include <algorithm>
#include <charconv>

#include "convert/decoders/families.h"
#include "convert/decoders/weights.h"
#include "convert/rope.h"
#include "formats/bytes.h"

namespace suri {
namespace {

struct Gemma4Layer {
  DecoderSizes sizes;
  bool has_window;
  /// Otherwise it reads the keys and values of an earlier layer.
  bool stores;
};

/// Newer versions of transformers list the layers whose heads are not the usual ones.
void apply_layer_settings(const Config& by_layer, std::vector<Gemma4Layer>& layers) {
  for (const std::string& key : by_layer.keys()) {
    size_t index = layers.size();
    std::from_chars(key.data(), key.data() + key.size(), index);
    if (index >= layers.size()) by_layer.reject(abridged(key), "is not the number of a layer");
    const Config own = by_layer.object(key);
    for (const std::string& setting : own.keys()) {
      if (setting == "head_dim" || setting == "num_key_value_heads") continue;
      own.reject(abridged(setting), "cannot be set for one layer");
    }
    DecoderSizes& sizes = layers[index].sizes;
    sizes.head = own.count_or("head_dim", sizes.head);
    sizes.kv_heads = own.count_or("num_key_value_heads", sizes.kv_heads);
  }
}

std::vector<Gemma4Layer> gemma4_layers(const Config& config) {
  auto has_window =
      layers_of_type(config, "sliding_attention", [](int64_t layer) { return layer % 6 != 5; });
  has_window.back() = 0;  // as transformers insists
  const int64_t storing = std::ssize(has_window) - config.count("num_kv_shared_layers", 0);
  // GGUF has no key for the two layers that are shared, and llama.cpp takes the last that store.
  if (storing < std::ssize(has_window) &&
      (storing < 2 || has_window[storing - 2] == 0 || has_window[storing - 1] == 1)) {
    config.reject("num_kv_shared_layers",
                  "should leave layers that end in a sliding and a full one");
  }
  std::vector<Gemma4Layer> layers;
  for (const int32_t entry : has_window) {
    Gemma4Layer layer{DecoderSizes(config), entry == 1, std::ssize(layers) < storing};
    DecoderSizes& sizes = layer.sizes;
    if (!layer.stores && config.flag("use_double_wide_mlp")) sizes.hidden *= 2;
    if (!layer.has_window && !config.has("per_layer_config")) {
      sizes.head = config.count("global_head_dim");
      if (config.flag("attention_k_eq_v")) {
        sizes.kv_heads = config.count_or("num_global_key_value_heads", sizes.kv_heads);
      }
    }
    layers.push_back(layer);
  }
  apply_layer_settings(config.object("per_layer_config"), layers);
  return layers;
}

/// Full layers rotate only their first pairs, at the frequencies that they would have in a whole
/// head. A huge factor stops each of the others.
void describe_gemma4_rope(const Config& config, int64_t window_head, int64_t full_head,
                          const ModelKeys& keys) {
  const Config local = config.object("rope_parameters").object("sliding_attention");
  const Config global = config.object("rope_parameters").object("full_attention");
  local.expect(R"({"rope_type": "default"})");
  if (rope_type(global) != "proportional") global.reject("rope_type", "should be proportional");
  keys.real("rope.freq_base", global.positive("rope_theta"));
  keys.real("rope.freq_base_swa", local.positive("rope_theta"));
  keys.count("rope.dimension_count", rotated_channels(config, full_head));
  keys.count("rope.dimension_count_swa", rotated_channels(config, window_head));

  const double share =
      global.has("partial_rotary_factor") ? global.number("partial_rotary_factor", 0, 1) : 1;
  std::vector<float> factors(full_head / 2, 1e30F);
  std::fill_n(factors.begin(), static_cast<int64_t>(share * static_cast<double>(full_head) / 2),
              static_cast<float>(global.positive_or("factor", 1)));
  keys.model().weights.push_back(SourceWeight::of("rope_freqs.weight", factors));
}

void describe_gemma4(const Config& config, const ModelKeys& keys) {
  const std::vector<Gemma4Layer> layers = gemma4_layers(config);
  const DecoderSizes& full = layers.back().sizes;
  const int64_t window_head = config.count("head_dim");
  describe_sizes(config, full, keys);
  std::vector<int32_t> has_window, kv_heads, hidden;
  for (const Gemma4Layer& layer : layers) {
    if (layer.sizes.head != (layer.has_window ? window_head : full.head)) {
      config.reject("per_layer_config", "should give one head_dim, to the full layers");
    }
    has_window.push_back(layer.has_window ? 1 : 0);
    kv_heads.push_back(static_cast<int32_t>(layer.sizes.kv_heads));
    hidden.push_back(static_cast<int32_t>(layer.sizes.hidden));
  }
  const auto varies = [](const auto& list) {
    return std::ranges::count(list, list.front()) < std::ssize(list);
  };
  if (varies(kv_heads)) keys.counts("attention.head_count_kv", kv_heads);
  if (varies(hidden)) keys.counts("feed_forward_length", hidden);
  keys.count("attention.key_length_swa", window_head);
  keys.count("attention.value_length_swa", window_head);
  keys.count("attention.sliding_window", config.count("sliding_window"));
  keys.counts("attention.sliding_window_pattern", has_window);
  keys.count("attention.shared_kv_layers", config.count("num_kv_shared_layers", 0));
  keys.count("embedding_length_per_layer_input", config.count("hidden_size_per_layer_input", 0));
  // Without this key, llama.cpp would cap at 30.
  keys.real("final_logit_softcapping", config.positive_or("final_logit_softcapping", 0));
  describe_gemma4_rope(config, window_head, full.head, keys);
  if (!config.flag("enable_moe_block")) return;
  describe_experts(config, keys);
  keys.count("expert_feed_forward_length", config.count("moe_intermediate_size"));
}

void take_gemma4_attention(const Config& config, const Gemma4Layer& layer, Checkpoint& checkpoint) {
  const DecoderSizes& sizes = layer.sizes;
  checkpoint.weight("self_attn.q_proj", "attn_q", {sizes.heads * sizes.head, sizes.width});
  checkpoint.weight("self_attn.q_norm", "attn_q_norm", {sizes.head});
  checkpoint.weight("self_attn.o_proj", "attn_output", {sizes.width, sizes.heads * sizes.head});
  if (!layer.stores) {
    // The published checkpoints have these even so.
    checkpoint.skip({"self_attn.k_proj.", "self_attn.k_norm.", "self_attn.v_proj."});
    return;
  }
  const Shape projection = {sizes.kv_heads * sizes.head, sizes.width};
  checkpoint.weight("self_attn.k_proj", "attn_k", projection);
  checkpoint.weight("self_attn.k_norm", "attn_k_norm", {sizes.head});
  if (layer.has_window || !config.flag("attention_k_eq_v")) {
    checkpoint.weight("self_attn.v_proj", "attn_v", projection);
  }
}

void take_gemma4_experts(const Config& config, int64_t width, Checkpoint& checkpoint) {
  const int64_t count = expert_count(config);
  const int64_t hidden = config.count("moe_intermediate_size");
  checkpoint.weight("post_feedforward_layernorm_1", "post_ffw_norm_1", {width});
  checkpoint.weight("pre_feedforward_layernorm_2", "pre_ffw_norm_2", {width});
  checkpoint.weight("post_feedforward_layernorm_2", "post_ffw_norm_2", {width});
  checkpoint.weight("router.proj", "ffn_gate_inp", {count, width});
  checkpoint.move("router.scale", "ffn_gate_inp.scale", {width});
  checkpoint.move("router.per_expert_scale", "ffn_down_exps.scale", {count});
  checkpoint.move("experts.gate_up_proj", "ffn_gate_up_exps.weight", {count, 2 * hidden, width});
  checkpoint.move("experts.down_proj", "ffn_down_exps.weight", {count, width, hidden});
}

void take_gemma4(const Config& config, Checkpoint& checkpoint) {
  const std::vector<Gemma4Layer> layers = gemma4_layers(config);
  const DecoderSizes sizes(config);
  const int64_t width = sizes.width;
  // The width of the embedding that each layer has of its own.
  const int64_t own = config.count("hidden_size_per_layer_input", 0);
  DecoderWeights weights(config, checkpoint, sizes, kPostNorms);
  weights.take([&](int64_t layer) {
    weights.norms();
    take_gemma4_attention(config, layers[layer], checkpoint);
    weights.feed_forward("mlp", layers[layer].sizes.hidden);
    if (config.flag("enable_moe_block")) take_gemma4_experts(config, width, checkpoint);
    checkpoint.move("layer_scalar", "layer_output_scale.weight", {1});
    if (own == 0) return;
    weights.linear("per_layer_input_gate", "inp_gate", {own, width});
    weights.linear("per_layer_projection", "proj", {width, own});
    weights.norm("post_per_layer_input_norm", "post_norm", width);
  });
  if (own == 0) return;
  weights.linear("embed_tokens_per_layer", "per_layer_token_embd",
                 {config.count("vocab_size"), sizes.layers * own});
  weights.linear("per_layer_model_projection", "per_layer_model_proj", {sizes.layers * own, width});
  weights.norm("per_layer_projection_norm", "per_layer_proj_norm", own);
}

constexpr std::string_view kGemma4Defaults = R"({
    "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512, "rms_norm_eps": 1e-6,
    "num_kv_shared_layers": 0, "tie_word_embeddings": true, "hidden_size_per_layer_input": 256})";
constexpr std::string_view kGemma4UnifiedDefaults = R"({
    "num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512, "rms_norm_eps": 1e-6,
    "num_kv_shared_layers": 0, "tie_word_embeddings": true, "hidden_size_per_layer_input": 0})";
constexpr std::string_view kGemma4Fixed = R"({
    "hidden_activation": "gelu_pytorch_tanh", "attention_bias": false,
    "use_bidirectional_attention": "vision"})";

constexpr Architecture kGemma4Family[] = {
    {"gemma4", "gemma4", kGemma4Defaults, kGemma4Fixed, describe_gemma4, take_gemma4},
    {"gemma4_text", "gemma4", kGemma4Defaults, kGemma4Fixed, describe_gemma4, take_gemma4},
    {"gemma4_unified", "gemma4", kGemma4UnifiedDefaults, kGemma4Fixed, describe_gemma4,
     take_gemma4},
    {"gemma4_unified_text", "gemma4", kGemma4UnifiedDefaults, kGemma4Fixed, describe_gemma4,
     take_gemma4},
};

}  // namespace

std::span<const Architecture> gemma4_family() { return kGemma4Family; }

}  // namespace suri
