#include "convert/decoders/keys.h"

#include <algorithm>

#include "base/format.h"
#include "convert/rope.h"
#include "formats/bytes.h"

namespace suri {
namespace {

/// For keys that have an entry for each layer.
int64_t listable_layers(const Config& config) {
  constexpr int64_t kMostLayers = 1 << 16;
  const int64_t layers = config.count("num_hidden_layers");
  if (layers > kMostLayers) config.reject("num_hidden_layers", "is too large");
  const auto types = config.texts("layer_types");
  if (!types.empty() && std::ssize(types) != layers) {
    config.reject("layer_types", "should have an entry for each layer");
  }
  return layers;
}

/// Some types had other names before transformers 5.
std::string_view current_layer_type(std::string_view type) {
  if (type == "attention") return "full_attention";
  return type == "mamba" ? "linear_attention" : type;
}

}  // namespace

DecoderSizes::DecoderSizes(const Config& config)
    : DecoderSizes(config, config.count("num_hidden_layers"), config.count("intermediate_size")) {}

DecoderSizes::DecoderSizes(const Config& config, int64_t layer_count, int64_t feed_forward)
    : layers(layer_count),
      width(config.count("hidden_size")),
      heads(config.count("num_attention_heads")),
      kv_heads(config.count_or("num_key_value_heads", heads)),
      head(config.count_or("head_dim", width / heads)),
      hidden(feed_forward) {}

void describe_sizes(const Config& config, const DecoderSizes& sizes, const ModelKeys& keys,
                    std::string_view epsilon_key) {
  if (sizes.heads % sizes.kv_heads != 0) {
    config.reject("num_key_value_heads", "should divide num_attention_heads");
  }
  keys.count("block_count", sizes.layers);
  keys.count("context_length", config.count("max_position_embeddings"));
  keys.count("vocab_size", config.count("vocab_size"));
  keys.count("embedding_length", sizes.width);
  keys.count("feed_forward_length", sizes.hidden);
  keys.count("attention.head_count", sizes.heads);
  keys.count("attention.head_count_kv", sizes.kv_heads);
  keys.count("attention.key_length", sizes.head);
  keys.count("attention.value_length", sizes.head);
  keys.real("attention.layer_norm_rms_epsilon", config.positive(epsilon_key));
}

void describe_llama(const Config& config, const ModelKeys& keys) {
  const DecoderSizes sizes(config);
  describe_sizes(config, sizes, keys);
  describe_rope(config, rope_settings(config), sizes.head, keys);
}

void describe_window(const Config& config, const ModelKeys& keys, int64_t first_layer) {
  if (!config.has("sliding_window")) return;
  const auto has_window = layers_of_type(config, "sliding_attention",
                                         [&](int64_t layer) { return layer >= first_layer; });
  const int64_t windowed = std::ranges::count(has_window, 1);
  if (windowed == 0) return;
  const int64_t window = config.count("sliding_window");
  keys.count("context_length", std::min(config.count("max_position_embeddings"), window));
  keys.count("attention.sliding_window", window);
  if (windowed < std::ssize(has_window))
    keys.counts("attention.sliding_window_pattern", has_window);
}

int64_t full_attention_period(const Config& config, std::string_view usual,
                              std::string_view period_key) {
  auto types = config.texts("layer_types");
  if (types.empty()) return config.count(period_key);
  if (config.has("indexer_budget")) {
    std::replace(types.begin(), types.end(), std::string("indexed_attention"),
                 std::string("full_attention"));
  }
  const int64_t period =
      std::find(types.begin(), types.end(), "full_attention") - types.begin() + 1;
  for (int64_t i = 0; i < std::ssize(types); ++i) {
    if (types[i] == ((i + 1) % period == 0 ? "full_attention" : usual)) continue;
    config.reject("layer_types",
                  suri::format("should repeat some {} layers and then a full one", usual));
  }
  return period;
}

std::vector<int32_t> layers_of_type(const Config& config, std::string_view usual,
                                    const std::function<bool(int64_t layer)>& is_usual) {
  std::vector<int32_t> marks(listable_layers(config));
  const auto types = config.texts("layer_types");
  for (int64_t i = 0; i < std::ssize(marks); ++i) {
    marks[i] = (types.empty() ? is_usual(i) : current_layer_type(types[i]) == usual) ? 1 : 0;
    if (types.empty() || marks[i] == 1 || current_layer_type(types[i]) == "full_attention")
      continue;
    config.reject("layer_types",
                  suri::format("has {}, and only {} and full_attention are supported",
                               abridged(types[i]), usual));
  }
  return marks;
}

void describe_recurrent_layers(std::vector<int32_t> is_recurrent, int64_t kv_heads,
                               const ModelKeys& keys) {
  for (int32_t& entry : is_recurrent) entry = entry == 1 ? 0 : static_cast<int32_t>(kv_heads);
  keys.counts("attention.head_count_kv", is_recurrent);
}

int64_t expert_count(const Config& config) {
  return config.count(
      config.either("num_local_experts", config.either("num_experts", "n_routed_experts")));
}

void describe_experts(const Config& config, const ModelKeys& keys) {
  const std::string_view used = config.either("num_experts_per_tok", "top_k_experts");
  if (config.count(used) > expert_count(config)) config.reject(used, "exceeds the experts");
  keys.count("expert_count", expert_count(config));
  keys.count("expert_used_count", config.count(used));
}

void describe_grouped_experts(const Config& config, const ModelKeys& keys) {
  describe_experts(config, keys);
  const int64_t groups = config.count("n_group");
  if (expert_count(config) % groups != 0) config.reject("n_group", "should divide the experts");
  if (config.count("topk_group") > groups) config.reject("topk_group", "exceeds n_group");
  keys.count("expert_group_count", groups);
  keys.count("expert_group_used_count", config.count("topk_group"));
  keys.count("expert_feed_forward_length", config.count("moe_intermediate_size"));
  keys.count("expert_shared_count", config.count("n_shared_experts", 0));
  keys.real("expert_weights_scale", config.positive("routed_scaling_factor"));
  keys.flag("expert_weights_norm", config.flag("norm_topk_prob"));
}

}  // namespace suri
