// Granite 3, and Granite 4, in which most layers may be Mamba's.

#include <algorithm>

#include "convert/decoders/families.h"
#include "convert/decoders/mamba.h"
#include "convert/rope.h"

namespace suri {
namespace {

void describe_scaled_llama(const Config& config, const DecoderSizes& sizes, const ModelKeys& keys) {
  describe_sizes(config, sizes, keys);
  describe_rope(config, rope_settings(config), sizes.head, keys);
  keys.real("attention.scale", config.positive_or("attention_multiplier", 1));
  keys.real("embedding_scale", config.positive_or("embedding_multiplier", 1));
  keys.real("residual_scale", config.positive_or("residual_multiplier", 1));
  keys.real("logit_scale", config.positive_or("logits_scaling", 1));
}

void describe_granite(const Config& config, const ModelKeys& keys) {
  describe_scaled_llama(config, DecoderSizes(config), keys);
}

void describe_granite_moe(const Config& config, const ModelKeys& keys) {
  describe_granite(config, keys);
  describe_experts(config, keys);
}

bool has_granite4_experts(const Config& config) {
  return config.has("num_local_experts") && config.count("num_local_experts", 0) > 0;
}

/// Without experts, the shared one is the whole feed-forward.
DecoderSizes granite4_sizes(const Config& config) {
  const std::string_view hidden =
      has_granite4_experts(config) ? "intermediate_size"
                                   : config.either("shared_intermediate_size", "intermediate_size");
  return {config, config.count("num_hidden_layers"), config.count(hidden)};
}

std::vector<int32_t> granite4_mamba_layers(const Config& config) {
  return layers_of_type(config, "linear_attention", [](int64_t) { return true; });
}

bool has_mamba_layers(const Config& config) {
  return std::ranges::count(granite4_mamba_layers(config), 1) > 0;
}

MambaLayer granite4_mamba(const Config& config) {
  return {.inner = config.count("mamba_expand") * config.count("hidden_size"),
          .heads = config.count("mamba_n_heads"),
          .groups = config.count("mamba_n_groups"),
          .state = config.count("mamba_d_state"),
          .taps = config.count("mamba_d_conv")};
}

void describe_granite4(const Config& config, const ModelKeys& keys) {
  if (config.text("position_embedding_type") != "rope") {
    config.reject("position_embedding_type", "should be rope");
  }
  describe_scaled_llama(config, granite4_sizes(config), keys);
}

void describe_granite_hybrid(const Config& config, const ModelKeys& keys) {
  const DecoderSizes sizes = granite4_sizes(config);
  describe_scaled_llama(config, sizes, keys);
  // Readers take this key to say whether anything is rotated.
  keys.flag("rope.scaling.finetuned", config.holds("position_embedding_type", R"("rope")"));
  describe_recurrent_layers(granite4_mamba_layers(config), sizes.kv_heads, keys);
  granite4_mamba(config).describe(config, keys);
  if (!has_granite4_experts(config)) return;
  describe_experts(config, keys);
  keys.count("expert_shared_feed_forward_length", config.count("shared_intermediate_size"));
}

void take_granite4(const Config& config, Checkpoint& checkpoint) {
  const DecoderSizes sizes = granite4_sizes(config);
  const std::vector<int32_t> is_mamba = granite4_mamba_layers(config);
  const bool has_experts = has_granite4_experts(config);
  const int64_t shared = has_experts ? config.count("shared_intermediate_size") : sizes.hidden;
  const std::string suffix = has_experts ? "_shexp" : "";
  DecoderWeights weights(config, checkpoint, sizes, kInterleaved | kBiases);
  weights.take([&](int64_t layer) {
    weights.norms();
    if (is_mamba[layer] == 1) {
      granite4_mamba(config).take("mamba", sizes.width, checkpoint, weights);
    } else {
      weights.attention();
    }
    if (has_experts) weights.experts("block_sparse_moe", sizes.hidden);
    const Tensor both =
        checkpoint.take("shared_mlp.input_linear.weight", {2 * shared, sizes.width});
    checkpoint.add("ffn_gate" + suffix + ".weight", slice_rows(both, 0, shared));
    checkpoint.add("ffn_up" + suffix + ".weight", slice_rows(both, shared, shared));
    weights.linear("shared_mlp.output_linear", "ffn_down" + suffix, {sizes.width, shared});
  });
}

constexpr Architecture kGraniteFamily[] = {
    {"granite", "granite", kLlamaDefaults, kSilu, describe_granite,
     take_decoder<kInterleaved | kBiases>},
    {"granitemoe", "granitemoe", kLlamaDefaults, kSilu, describe_granite_moe,
     take_decoder<kInterleaved | kBiases | kExperts>},
    {"granitemoehybrid", "granitehybrid", R"({"num_local_experts": 8})",
     R"({"hidden_act": "silu", "mamba_proj_bias": false})", describe_granite_hybrid, take_granite4,
     has_mamba_layers},
    {"granitemoehybrid", "granite", R"({"num_local_experts": 8})",
     R"({"hidden_act": "silu", "num_local_experts": 0})", describe_granite4, take_granite4},
};

}  // namespace

std::span<const Architecture> granite_family() { return kGraniteFamily; }

}  // namespace suri
