// DeepSeek V3 and GLM-4.7-Flash, whose heads all make their keys and values from one latent vector.

#include <algorithm>
#include <utility>

#include "convert/decoders/families.h"
#include "convert/decoders/weights.h"
#include "convert/rope.h"

namespace suri {
namespace {

struct LatentSizes {
  explicit LatentSizes(const Config& config)
      : query_rank(config.count_or("q_lora_rank", 0)),
        rank(config.count("kv_lora_rank")),
        rotated(config.count("qk_rope_head_dim")),
        unrotated(config.count("qk_nope_head_dim")),
        value(config.count("v_head_dim")) {}

  /// The first is zero if queries come straight from the input. The last three are of one head.
  int64_t query_rank, rank, rotated, unrotated, value;
};

int64_t leading_dense_layers(const Config& config) {
  const auto types = config.texts("mlp_layer_types");
  if (types.empty()) return config.count("first_k_dense_replace", 0);
  const auto first_sparse = std::find(types.begin(), types.end(), "sparse");
  if (std::count(first_sparse, types.end(), "sparse") < types.end() - first_sparse) {
    config.reject("mlp_layer_types", "should have all its dense layers first");
  }
  return first_sparse - types.begin();
}

void describe_deepseek(const Config& config, const ModelKeys& keys) {
  const LatentSizes latent(config);
  describe_sizes(config, DecoderSizes(config), keys);
  // Attention runs on the latent vector itself, as one KV head.
  keys.count("attention.head_count_kv", 1);
  keys.count("attention.key_length", latent.rank + latent.rotated);
  keys.count("attention.value_length", latent.rank);
  keys.count("attention.key_length_mla", latent.unrotated + latent.rotated);
  keys.count("attention.value_length_mla", latent.value);
  keys.count("attention.q_lora_rank", latent.query_rank);
  keys.count("attention.kv_lora_rank", latent.rank);

  const Config rope = rope_settings(config);
  if (rope_type(rope) != "default") rope.expect(R"({"rope_type": "yarn", "type": "yarn"})");
  describe_rope(config, rope, latent.rotated, keys);
  describe_grouped_experts(config, keys);
  keys.count("expert_gating_func", kSigmoidGating);
  keys.count("leading_dense_block_count", leading_dense_layers(config));
}

void take_latent_attention(const DecoderSizes& sizes, const LatentSizes& latent,
                           Checkpoint& checkpoint) {
  const int64_t queries = sizes.heads * (latent.unrotated + latent.rotated);
  if (latent.query_rank == 0) {
    checkpoint.weight("self_attn.q_proj", "attn_q", {queries, sizes.width});
  } else {
    checkpoint.weight("self_attn.q_a_proj", "attn_q_a", {latent.query_rank, sizes.width});
    checkpoint.weight("self_attn.q_a_layernorm", "attn_q_a_norm", {latent.query_rank});
    checkpoint.weight("self_attn.q_b_proj", "attn_q_b", {queries, latent.query_rank});
  }
  checkpoint.weight("self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa",
                    {latent.rank + latent.rotated, sizes.width});
  checkpoint.weight("self_attn.kv_a_layernorm", "attn_kv_a_norm", {latent.rank});

  // The keys' half of each head is transposed, so that it takes a query into the latent space.
  const int64_t head = latent.unrotated + latent.value;
  const Tensor both =
      checkpoint.take("self_attn.kv_b_proj.weight", {sizes.heads * head, latent.rank});
  std::vector<Tensor> keys, values;
  for (int64_t i = 0; i < sizes.heads; ++i) {
    keys.push_back(slice_rows(both, i * head, latent.unrotated));
    values.push_back(slice_rows(both, i * head + latent.unrotated, latent.value));
  }
  checkpoint.add("attn_k_b.weight", {sizes.heads, latent.rank, latent.unrotated}, std::move(keys))
      .transposed = true;
  checkpoint.add("attn_v_b.weight", {sizes.heads, latent.value, latent.rank}, std::move(values));
  checkpoint.weight("self_attn.o_proj", "attn_output", {sizes.width, sizes.heads * latent.value});
}

void take_deepseek(const Config& config, Checkpoint& checkpoint) {
  const DecoderSizes sizes(config);
  const int64_t dense_layers = leading_dense_layers(config);
  DecoderWeights weights(config, checkpoint, sizes);
  const auto take_layer = [&](int64_t layer) {
    weights.norms();
    take_latent_attention(sizes, LatentSizes(config), checkpoint);
    layer < dense_layers ? weights.feed_forward("mlp", sizes.hidden) : weights.grouped_experts();
  };
  weights.take(take_layer);
  weights.take_appended_predictors(take_layer);
}

constexpr std::string_view kDeepseekFixed = R"({
    "hidden_act": "silu", "attention_bias": false, "rope_interleave": true, "moe_layer_freq": 1,
    "scoring_func": "sigmoid", "topk_method": "noaux_tc"})";

constexpr Architecture kDeepseekFamily[] = {
    {"deepseek_v3", "deepseek2", R"({"q_lora_rank": 1536, "norm_topk_prob": true})", kDeepseekFixed,
     describe_deepseek, take_deepseek},
    {"glm4_moe_lite", "deepseek2",
     R"({"q_lora_rank": 768, "norm_topk_prob": true, "first_k_dense_replace": 1, "n_group": 1,
         "topk_group": 1})",
     kDeepseekFixed, describe_deepseek, take_deepseek},
};

}  // namespace

std::span<const Architecture> deepseek_family() { return kDeepseekFamily; }

}  // namespace suri
