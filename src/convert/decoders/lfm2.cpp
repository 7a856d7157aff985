// LFM2, in which most layers have a short convolution in place of attention.

#include <algorithm>

#include "base/numbers.h"
#include "convert/decoders/families.h"
#include "convert/decoders/weights.h"
#include "convert/rope.h"

namespace suri {
namespace {

DecoderSizes lfm2_sizes(const Config& config) {
  int64_t hidden = config.count(config.either("block_ff_dim", "intermediate_size"));
  // The stated width is then that of a feed-forward with no gate and as many weights.
  if (config.flag("block_auto_adjust_ff_dim")) {
    hidden = 2 * hidden / 3;
    if (config.has("block_ffn_dim_multiplier")) {
      const double multiplier = config.number("block_ffn_dim_multiplier", 0, 1024);
      const int64_t step = config.count("block_multiple_of");
      hidden =
          ceil_div(static_cast<int64_t>(multiplier * static_cast<double>(hidden)), step) * step;
    }
  }
  return {config, config.count("num_hidden_layers"), hidden};
}

std::vector<int32_t> convolution_layers(const Config& config) {
  const bool is_listed = config.has("full_attn_idxs");
  std::vector<double> attending = config.numbers("full_attn_idxs");
  std::ranges::sort(attending);
  return layers_of_type(config, "conv", [&](int64_t layer) {
    return is_listed && !std::ranges::binary_search(attending, static_cast<double>(layer));
  });
}

void describe_lfm2(const Config& config, const ModelKeys& keys) {
  const DecoderSizes sizes = lfm2_sizes(config);
  describe_sizes(config, sizes, keys, "norm_eps");
  describe_rope(config, rope_settings(config), sizes.head, keys);
  describe_recurrent_layers(convolution_layers(config), sizes.kv_heads, keys);
  keys.count("shortconv.l_cache", config.count("conv_L_cache"));
}

void describe_lfm2_moe(const Config& config, const ModelKeys& keys) {
  describe_lfm2(config, keys);
  describe_experts(config, keys);
  keys.count("expert_feed_forward_length", config.count("moe_intermediate_size"));
  keys.count("expert_gating_func", kSigmoidGating);
  keys.count("leading_dense_block_count", config.count("num_dense_layers", 0));
}

template <bool HasExperts>
void take_lfm2(const Config& config, Checkpoint& checkpoint) {
  const DecoderSizes sizes = lfm2_sizes(config);
  const int64_t width = sizes.width;
  const std::vector<int32_t> convolves = convolution_layers(config);
  DecoderWeights weights(config, checkpoint, sizes);
  const auto take_layer = [&](int64_t layer) {
    weights.norm("operator_norm", "attn_norm", width);
    if (convolves[layer] == 1) {
      weights.linear("conv.in_proj", "shortconv.in_proj", {3 * width, width});
      weights.convolution("conv.conv", "shortconv.conv", width, config.count("conv_L_cache"));
      weights.linear("conv.out_proj", "shortconv.out_proj", {width, width});
    } else {
      weights.queries_keys_values("self_attn");
      weights.norm("self_attn.q_layernorm", "attn_q_norm", sizes.head);
      weights.norm("self_attn.k_layernorm", "attn_k_norm", sizes.head);
      weights.linear("self_attn.out_proj", "attn_output", {width, sizes.heads * sizes.head});
    }
    weights.norm("ffn_norm", "ffn_norm", width);
    if (HasExperts && layer >= config.count("num_dense_layers", 0)) {
      weights.experts("feed_forward", config.count("moe_intermediate_size"));
      checkpoint.move("feed_forward.expert_bias", "exp_probs_b.bias", {expert_count(config)});
    } else {
      weights.linear("feed_forward.w1", "ffn_gate", {sizes.hidden, width});
      weights.linear("feed_forward.w3", "ffn_up", {sizes.hidden, width});
      weights.linear("feed_forward.w2", "ffn_down", {width, sizes.hidden});
    }
  };
  // Despite both its names, this norm comes after the last layer.
  weights.take(take_layer, {.norm = "embedding_norm", .norm_target = "token_embd_norm"});
}

constexpr Architecture kLfm2Family[] = {
    {"lfm2", "lfm2",
     R"({"rope_theta": 1e6, "tie_word_embeddings": true, "block_auto_adjust_ff_dim": true,
         "block_ffn_dim_multiplier": 1, "block_multiple_of": 256})",
     R"({"conv_bias": false})", describe_lfm2, take_lfm2<false>},
    {"lfm2_moe", "lfm2moe", R"({"rope_theta": 1e6, "tie_word_embeddings": true})",
     R"({"conv_bias": false, "use_expert_bias": true, "norm_topk_prob": true,
         "routed_scaling_factor": 1})",
     describe_lfm2_moe, take_lfm2<true>},
};

}  // namespace

std::span<const Architecture> lfm2_family() { return kLfm2Family; }

}  // namespace suri
