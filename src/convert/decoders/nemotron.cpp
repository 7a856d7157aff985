// Nemotron-H and Nemotron 3. Each layer is only one of Mamba, attention and a feed-forward.

#include "base/log.h"
#include "convert/decoders/families.h"
#include "convert/decoders/mamba.h"
#include "formats/bytes.h"

namespace suri {
namespace {

// The letters of `hybrid_override_pattern`.
constexpr char kMambaLetter = 'M';
constexpr char kAttentionLetter = '*';
constexpr char kDenseLetter = '-';
constexpr char kExpertsLetter = 'E';

std::string_view pattern_key(const Config& config) {
  return config.either("layers_block_type",
                       config.either("layer_types", "hybrid_override_pattern"));
}

/// A letter for each layer.
std::string layer_pattern(const Config& config) {
  const std::string_view key = pattern_key(config);
  std::string pattern;
  if (key == "hybrid_override_pattern") {
    pattern = config.text(key);
  } else {
    for (const std::string& type : config.texts(key)) {
      if (type == "linear_attention" || type == "mamba") {
        pattern += kMambaLetter;
      } else if (type == "full_attention" || type == "attention") {
        pattern += kAttentionLetter;
      } else if (type == "mlp" || type == "moe") {
        pattern += type == "mlp" ? kDenseLetter : kExpertsLetter;
      } else {
        config.reject(key, suri::format("has {}, which is not supported", abridged(type)));
      }
    }
  }
  // GGUF has no key that tells the two kinds of feed-forward apart.
  if (pattern.empty() || (pattern.find_first_not_of("M*-") != std::string::npos &&
                          pattern.find_first_not_of("M*E") != std::string::npos)) {
    config.reject(key, "should list Mamba and attention layers, and either dense ones or experts");
  }
  return pattern;
}

bool has_expert_layers(const Config& config) {
  return layer_pattern(config).find(kExpertsLetter) != std::string::npos;
}

DecoderSizes nemotron_sizes(const Config& config) {
  return {config, std::ssize(layer_pattern(config)),
          config.count(has_expert_layers(config) ? "moe_intermediate_size" : "intermediate_size")};
}

MambaLayer nemotron_mamba(const Config& config) {
  return {.inner = config.count("mamba_num_heads") * config.count("mamba_head_dim"),
          .heads = config.count("mamba_num_heads"),
          .groups = config.count(config.either("mamba_n_groups", "n_groups")),
          .state = config.count("ssm_state_size"),
          .taps = config.count(config.either("mamba_d_conv", "conv_kernel"))};
}

void describe_nemotron(const Config& config, const ModelKeys& keys) {
  const DecoderSizes sizes = nemotron_sizes(config);
  describe_sizes(config, sizes, keys, "layer_norm_epsilon");
  // A layer that has neither of these is Mamba's.
  std::vector<int32_t> kv_heads, hidden;
  for (const char letter : layer_pattern(config)) {
    const bool feeds_forward = letter == kDenseLetter || letter == kExpertsLetter;
    kv_heads.push_back(letter == kAttentionLetter ? static_cast<int32_t>(sizes.kv_heads) : 0);
    hidden.push_back(feeds_forward ? static_cast<int32_t>(sizes.hidden) : 0);
  }
  keys.counts("attention.head_count_kv", kv_heads);
  keys.counts("feed_forward_length", hidden);
  nemotron_mamba(config).describe(config, keys);
}

void describe_nemotron_moe(const Config& config, const ModelKeys& keys) {
  describe_nemotron(config, keys);
  describe_grouped_experts(config, keys);
  config.expect(R"({"mlp_bias": false})");
  keys.count("expert_shared_feed_forward_length",
             config.count("moe_shared_expert_intermediate_size"));
  if (config.has("moe_latent_size")) keys.count("moe_latent_size", config.count("moe_latent_size"));
}

/// The experts have no gate, and may work on a narrower vector than the model's.
void take_nemotron_experts(const Config& config, const DecoderSizes& sizes, Checkpoint& checkpoint,
                           DecoderWeights& weights) {
  const int64_t count = expert_count(config);
  const int64_t latent = config.count_or("moe_latent_size", sizes.width);
  weights.linear("mixer.gate", "ffn_gate_inp", {count, sizes.width});
  checkpoint.move("mixer.gate.e_score_correction_bias", "exp_probs_b.bias", {count});
  if (config.has("moe_latent_size")) {
    weights.linear("mixer.fc1_latent_proj", "ffn_latent_down", {latent, sizes.width});
    weights.linear("mixer.fc2_latent_proj", "ffn_latent_up", {sizes.width, latent});
  }
  const auto stack = [&](const std::string& source, const char* target, int64_t rows,
                         int64_t columns) {
    if (const std::string fused = "mixer.experts." + source; checkpoint.has(fused)) {
      checkpoint.move(fused, target, {count, rows, columns});
    } else {
      checkpoint.add(target, {count, rows, columns},
                     weights.each_expert("mixer", {(source + ".weight").c_str()}, {rows, columns}));
    }
  };
  stack("up_proj", "ffn_up_exps.weight", sizes.hidden, latent);
  stack("down_proj", "ffn_down_exps.weight", latent, sizes.hidden);
  const int64_t shared = config.count("moe_shared_expert_intermediate_size");
  weights.linear("mixer.shared_experts.up_proj", "ffn_up_shexp", {shared, sizes.width});
  weights.linear("mixer.shared_experts.down_proj", "ffn_down_shexp", {sizes.width, shared});
}

void take_nemotron(const Config& config, Checkpoint& checkpoint) {
  const DecoderSizes sizes = nemotron_sizes(config);
  const std::string pattern = layer_pattern(config);
  DecoderWeights weights(config, checkpoint, sizes, kBiases);
  const auto take_layer = [&](int64_t layer) {
    weights.norm("norm", "attn_norm", sizes.width);
    switch (pattern[layer]) {
      case kMambaLetter:
        return nemotron_mamba(config).take("mixer", sizes.width, checkpoint, weights);
      case kAttentionLetter:
        return weights.attention("mixer");
      case kExpertsLetter:
        return take_nemotron_experts(config, sizes, checkpoint, weights);
      default:
        weights.linear("mixer.up_proj", "ffn_up", {sizes.hidden, sizes.width});
        weights.linear("mixer.down_proj", "ffn_down", {sizes.width, sizes.hidden});
    }
  };
  weights.take(take_layer, {.embedding = "embeddings", .norm = "norm_f"});
  if (const size_t count = checkpoint.skip({"mtp."})) {
    warn("skipped {} tensors of the prediction layer, which only speeds up replies", count);
  }
}

constexpr std::string_view kNemotronDefaults =
    R"({"head_dim": 128, "norm_topk_prob": true, "n_group": 1, "topk_group": 1})";
constexpr std::string_view kNemotronFixed =
    R"({"mlp_hidden_act": "relu2", "mamba_hidden_act": "silu", "use_bias": false})";

constexpr Architecture kNemotronFamily[] = {
    {"nemotron_h", "nemotron_h_moe", kNemotronDefaults, kNemotronFixed, describe_nemotron_moe,
     take_nemotron, has_expert_layers},
    {"nemotron_h", "nemotron_h", kNemotronDefaults, kNemotronFixed, describe_nemotron,
     take_nemotron},
};

}  // namespace

std::span<const Architecture> nemotron_family() { return kNemotronFamily; }

}  // namespace suri
