// Llama and its descendants: RMS norms, rotary positions and gated feed-forward layers.

#include <algorithm>

#include "base/log.h"
#include "convert/architecture.h"
#include "convert/rope.h"

namespace suri {
namespace {

struct Sizes {
  explicit Sizes(const Config& config)
      : layers(config.count("num_hidden_layers")),
        width(config.count("hidden_size")),
        heads(config.count("num_attention_heads")),
        kv_heads(config.count_or("num_key_value_heads", heads)),
        head(config.count_or("head_dim", width / heads)),
        hidden(config.count(config.either("shared_intermediate_size", "intermediate_size"))) {}

  int64_t layers, width, heads, kv_heads, head, hidden;
};

int64_t expert_count(const Config& config) {
  return config.count(config.either("num_local_experts", "num_experts"));
}

// Keys.

void describe_sizes(const Config& config, const ModelKeys& keys) {
  const Sizes sizes(config);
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
  keys.real("attention.layer_norm_rms_epsilon", config.positive("rms_norm_eps"));
}

void describe_llama(const Config& config, const ModelKeys& keys) {
  describe_sizes(config, keys);
  describe_rope(config, rope_settings(config), Sizes(config).head, keys);
}

void describe_experts(const Config& config, const ModelKeys& keys) {
  const int64_t used = config.count("num_experts_per_tok");
  if (used > expert_count(config)) config.reject("num_experts_per_tok", "exceeds the experts");
  keys.count("expert_count", expert_count(config));
  keys.count("expert_used_count", used);
}

/// The layers from `first_layer` on have the window, unless the checkpoint lists those that do.
/// llama.cpp reads no window in these architectures, so the context ends where it starts to matter.
void describe_window(const Config& config, const ModelKeys& keys, int64_t first_layer) {
  constexpr int64_t kMostLayers = 1 << 16;
  const int64_t context = config.count("max_position_embeddings");
  const int64_t layers = config.count("num_hidden_layers");
  const auto types = config.texts("layer_types");
  if (!config.has("sliding_window")) return;
  if (layers > kMostLayers) config.reject("num_hidden_layers", "is too large");
  if (!types.empty() && std::ssize(types) != layers) {
    config.reject("layer_types", "should have an entry for each layer");
  }
  std::vector<int32_t> has_window(layers);
  for (int64_t i = 0; i < layers; ++i) {
    has_window[i] = (types.empty() ? i >= first_layer : types[i] == "sliding_attention") ? 1 : 0;
  }
  const int64_t windowed = std::count(has_window.begin(), has_window.end(), 1);
  if (windowed == 0) return;
  keys.count("context_length", std::min(context, config.count("sliding_window")));
  keys.count("attention.sliding_window", config.count("sliding_window"));
  if (windowed == layers) return;
  keys.model().metadata.set_int32s(keys.full("attention.sliding_window_pattern"), has_window);
}

void describe_mistral(const Config& config, const ModelKeys& keys) {
  describe_llama(config, keys);
  describe_window(config, keys, 0);
}

void describe_mixtral(const Config& config, const ModelKeys& keys) {
  describe_mistral(config, keys);
  describe_experts(config, keys);
}

void describe_qwen(const Config& config, const ModelKeys& keys) {
  describe_llama(config, keys);
  if (!config.flag("use_sliding_window")) return;
  describe_window(config, keys, config.count("max_window_layers", 0));
}

void describe_qwen3_moe(const Config& config, const ModelKeys& keys) {
  (config.flag("use_sliding_window") ? describe_mistral : describe_llama)(config, keys);
  describe_experts(config, keys);
  keys.count("expert_feed_forward_length", config.count("moe_intermediate_size"));
}

void describe_phi3(const Config& config, const ModelKeys& keys) {
  describe_llama(config, keys);
  keys.count("attention.sliding_window", config.count_or("sliding_window", 0));
}

void describe_granite(const Config& config, const ModelKeys& keys) {
  describe_llama(config, keys);
  keys.real("attention.scale", config.positive_or("attention_multiplier", 1));
  keys.real("embedding_scale", config.positive_or("embedding_multiplier", 1));
  keys.real("residual_scale", config.positive_or("residual_multiplier", 1));
  keys.real("logit_scale", config.positive_or("logits_scaling", 1));
}

void describe_granite_moe(const Config& config, const ModelKeys& keys) {
  describe_granite(config, keys);
  describe_experts(config, keys);
}

void describe_granite_hybrid(const Config& config, const ModelKeys& keys) {
  const auto types = config.texts("layer_types");
  const auto attends = [](const auto& type) {
    return type == "attention" || type == "full_attention";
  };
  if (types.empty() || !std::all_of(types.begin(), types.end(), attends)) {
    config.reject("layer_types", "has Mamba layers, which are not supported");
  }
  if (config.text("position_embedding_type") != "rope") {
    config.reject("position_embedding_type", "should be rope");
  }
  describe_granite(config, keys);
}

/// Every so many layers, one sees the whole context.
int64_t window_period(const Config& config) {
  const auto types = config.texts("layer_types");
  if (types.empty()) return config.count("sliding_window_pattern");
  const int64_t period =
      std::find(types.begin(), types.end(), "full_attention") - types.begin() + 1;
  for (int64_t i = 0; i < std::ssize(types); ++i) {
    if (types[i] != ((i + 1) % period == 0 ? "full_attention" : "sliding_attention")) {
      config.reject("layer_types", "should repeat some sliding layers and then a full one");
    }
  }
  return period;
}

/// GGUF has no key for Gemma's attention scale. Readers know the one model of each generation that
/// differs, the 27B, by its number of layers.
void describe_gemma(const Config& config, const ModelKeys& keys, int64_t layers_of_27b) {
  describe_sizes(config, keys);
  const Sizes sizes(config);
  const int64_t scalar = sizes.layers == layers_of_27b ? sizes.width / sizes.heads : sizes.head;
  config.expect(suri::format(R"({{"query_pre_attn_scalar": {}}})", scalar));
  keys.count("attention.sliding_window", config.count("sliding_window"));
  keys.count("attention.sliding_window_pattern", window_period(config));
}

void describe_gemma2(const Config& config, const ModelKeys& keys) {
  describe_gemma(config, keys, 46);
  describe_rope(config, rope_settings(config), Sizes(config).head, keys);
  keys.real("attn_logit_softcapping", config.positive("attn_logit_softcapping"));
  keys.real("final_logit_softcapping", config.positive("final_logit_softcapping"));
}

void describe_gemma3(const Config& config, const ModelKeys& keys) {
  describe_gemma(config, keys, 62);
  const Config by_layer = config.object("rope_parameters");
  const Config local = by_layer.object("sliding_attention");
  const Config global = config.has("rope_scaling") ? config.object("rope_scaling")
                                                   : by_layer.object("full_attention");
  describe_rope(config, global, Sizes(config).head, keys);
  local.expect(R"({"rope_type": "default"})");
  keys.real("rope.freq_base_swa",
            local.positive_or("rope_theta", config.positive("rope_local_base_freq")));
  if (config.has("final_logit_softcapping")) {
    keys.real("final_logit_softcapping", config.positive("final_logit_softcapping"));
  }
}

// Weights.

/// How a family's layers differ from the plainest.
enum Trait : unsigned {
  /// GGUF's llama and granite rotate neighbouring channels.
  kInterleaved = 1,
  kBiases = 2,
  kHeadNorms = 4,
  /// Norms follow each half of a layer too, and every norm stores its scale less one.
  kGemmaNorms = 8,
  /// One matrix for queries, keys and values, and one for the gate and the up projection.
  kFused = 16,
  kExperts = 32,
};

class DecoderWeights {
 public:
  DecoderWeights(const Config& config, Checkpoint& checkpoint, unsigned traits)
      : config_(config), checkpoint_(checkpoint), sizes_(config), traits_(traits) {}

  void take() {
    const Tensor embedding =
        checkpoint_.take("embed_tokens.weight", {config_.count("vocab_size"), sizes_.width});
    checkpoint_.add("token_embd.weight", embedding);
    for (int64_t layer = 0; layer < sizes_.layers; ++layer) {
      checkpoint_.enter_layer("layers", layer);
      take_norms();
      take_attention();
      has(kExperts) ? take_experts() : take_feed_forward();
    }
    checkpoint_.leave_layer();
    norm("norm", "output_norm", sizes_.width);
    take_output(config_, embedding, checkpoint_);

    checkpoint_.skip({"rotary_emb.inv_freq"});
    if (const size_t count = checkpoint_.skip({"vision_tower.", "multi_modal_projector."})) {
      warn("skipped {} vision tensors: the converted model reads text only", count);
    }
  }

 private:
  bool has(Trait trait) const { return (traits_ & trait) != 0; }

  void norm(std::string_view source, std::string_view target, int64_t size) {
    checkpoint_.weight(source, target, {size}).offset = has(kGemmaNorms) ? 1 : 0;
  }

  void linear(const std::string& source, std::string_view target, const Shape& shape,
              int64_t interleaved_head = 0) {
    checkpoint_.weight(source, target, shape).interleaved_head = interleaved_head;
    if (has(kBiases) && checkpoint_.has(source + ".bias")) {
      checkpoint_.bias(source, target, shape[0]).interleaved_head = interleaved_head;
    }
  }

  void take_norms() {
    norm("input_layernorm", "attn_norm", sizes_.width);
    if (has(kHeadNorms)) {
      norm("self_attn.q_norm", "attn_q_norm", sizes_.head);
      norm("self_attn.k_norm", "attn_k_norm", sizes_.head);
    }
    if (!has(kGemmaNorms)) return norm("post_attention_layernorm", "ffn_norm", sizes_.width);
    norm("post_attention_layernorm", "post_attention_norm", sizes_.width);
    norm("pre_feedforward_layernorm", "ffn_norm", sizes_.width);
    norm("post_feedforward_layernorm", "post_ffw_norm", sizes_.width);
  }

  void take_attention() {
    const int64_t queries = sizes_.heads * sizes_.head;
    const int64_t keys = sizes_.kv_heads * sizes_.head;
    if (has(kFused)) {
      linear("self_attn.qkv_proj", "attn_qkv", {queries + 2 * keys, sizes_.width});
    } else {
      const int64_t interleaved = has(kInterleaved) ? sizes_.head : 0;
      linear("self_attn.q_proj", "attn_q", {queries, sizes_.width}, interleaved);
      linear("self_attn.k_proj", "attn_k", {keys, sizes_.width}, interleaved);
      linear("self_attn.v_proj", "attn_v", {keys, sizes_.width});
    }
    linear("self_attn.o_proj", "attn_output", {sizes_.width, queries});
  }

  void take_feed_forward() {
    const int64_t width = sizes_.width;
    const int64_t hidden = sizes_.hidden;
    if (checkpoint_.has("shared_mlp.input_linear.weight")) {  // Granite 4
      const Tensor both = checkpoint_.take("shared_mlp.input_linear.weight", {2 * hidden, width});
      checkpoint_.add("ffn_gate.weight", slice_rows(both, 0, hidden));
      checkpoint_.add("ffn_up.weight", slice_rows(both, hidden, hidden));
      return linear("shared_mlp.output_linear", "ffn_down", {width, hidden});
    }
    if (has(kFused)) {
      linear("mlp.gate_up_proj", "ffn_up", {2 * hidden, width});
    } else {
      linear("mlp.gate_proj", "ffn_gate", {hidden, width});
      linear("mlp.up_proj", "ffn_up", {hidden, width});
    }
    linear("mlp.down_proj", "ffn_down", {width, hidden});
  }

  /// The first of a layer's tensors that exists, or else the last, for the error to name.
  std::string spelling(const std::string& prefix, std::initializer_list<const char*> names) const {
    for (const char* name : names) {
      if (checkpoint_.has(prefix + name)) return prefix + name;
    }
    return prefix + *std::rbegin(names);
  }

  /// Experts are saved one by one or fused, under names that depend on the version of transformers.
  void take_experts() {
    const int64_t experts = expert_count(config_);
    const int64_t width = sizes_.width;
    const int64_t hidden = config_.count_or("moe_intermediate_size", sizes_.hidden);
    const std::string block = checkpoint_.has("mlp.gate.weight") ? "mlp." : "block_sparse_moe.";
    const auto router = spelling(block, {"router.layer.weight", "router.weight", "gate.weight"});
    checkpoint_.add("ffn_gate_inp.weight", checkpoint_.take(router, {experts, width}));

    std::vector<Tensor> gate, up, down;
    const auto fused = spelling(block, {"input_linear.weight", "experts.gate_up_proj"});
    if (checkpoint_.has(fused)) {
      const Tensor both = checkpoint_.take(fused, {experts, 2 * hidden, width});
      for (int64_t i = 0; i < experts; ++i) {
        gate.push_back(slice_rows(both, 2 * i * hidden, hidden));
        up.push_back(slice_rows(both, (2 * i + 1) * hidden, hidden));
      }
      down.push_back(
          checkpoint_.take(spelling(block, {"output_linear.weight", "experts.down_proj"}),
                           {experts, width, hidden}));
    } else {
      for (int64_t i = 0; i < experts; ++i) {
        const auto take = [&](const char* numbered, const char* named, const Shape& shape) {
          return checkpoint_.take(
              spelling(suri::format("{}experts.{}.", block, i), {numbered, named}), shape);
        };
        gate.push_back(take("w1.weight", "gate_proj.weight", {hidden, width}));
        up.push_back(take("w3.weight", "up_proj.weight", {hidden, width}));
        down.push_back(take("w2.weight", "down_proj.weight", {width, hidden}));
      }
    }
    checkpoint_.add("ffn_gate_exps.weight", {experts, hidden, width}, std::move(gate));
    checkpoint_.add("ffn_up_exps.weight", {experts, hidden, width}, std::move(up));
    checkpoint_.add("ffn_down_exps.weight", {experts, width, hidden}, std::move(down));
  }

  const Config& config_;
  Checkpoint& checkpoint_;
  Sizes sizes_;
  unsigned traits_;
};

template <unsigned Traits>
void take(const Config& config, Checkpoint& checkpoint) {
  DecoderWeights(config, checkpoint, Traits).take();
}

constexpr std::string_view kLlamaDefaults =
    R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-6})";
constexpr std::string_view kSilu = R"({"hidden_act": "silu"})";
constexpr std::string_view kGemmaFixed = R"({"hidden_activation": "gelu_pytorch_tanh"})";
// A multimodal checkpoint lists only the settings that differ from these.
constexpr std::string_view kGemma3Defaults = R"({
    "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
    "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "rms_norm_eps": 1e-6,
    "max_position_embeddings": 131072, "query_pre_attn_scalar": 256, "tie_word_embeddings": true,
    "sliding_window": 4096, "sliding_window_pattern": 6, "rope_theta": 1e6,
    "rope_local_base_freq": 1e4})";

constexpr Architecture kArchitectures[] = {
    {"llama", "llama", kLlamaDefaults, kSilu, describe_llama, take<kInterleaved | kBiases>},
    {"mistral", "llama", R"({"num_key_value_heads": 8, "sliding_window": 4096})", kSilu,
     describe_mistral, take<kInterleaved>},
    {"mixtral", "llama", R"({"num_key_value_heads": 8, "rope_theta": 1e6})", kSilu,
     describe_mixtral, take<kInterleaved | kExperts>},
    {"qwen2", "qwen2", R"({"max_window_layers": 28, "sliding_window": 4096})", kSilu, describe_qwen,
     take<kBiases>},
    {"qwen3", "qwen3", R"({"head_dim": 128, "max_window_layers": 28, "sliding_window": 4096})",
     kSilu, describe_qwen, take<kHeadNorms>},
    {"qwen3_moe", "qwen3moe", R"({"norm_topk_prob": false, "sliding_window": 4096})",
     R"({"hidden_act": "silu", "norm_topk_prob": true, "decoder_sparse_step": 1,
         "mlp_only_layers": []})",
     describe_qwen3_moe, take<kHeadNorms | kExperts>},
    {"gemma2", "gemma2",
     R"({"head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window": 4096,
         "sliding_window_pattern": 2, "attn_logit_softcapping": 50, "final_logit_softcapping": 30,
         "tie_word_embeddings": true})",
     kGemmaFixed, describe_gemma2, take<kGemmaNorms>},
    {"gemma3", "gemma3", kGemma3Defaults, kGemmaFixed, describe_gemma3,
     take<kGemmaNorms | kHeadNorms>},
    {"gemma3_text", "gemma3", kGemma3Defaults, kGemmaFixed, describe_gemma3,
     take<kGemmaNorms | kHeadNorms>},
    {"granite", "granite", kLlamaDefaults, kSilu, describe_granite, take<kInterleaved | kBiases>},
    {"granitemoe", "granitemoe", kLlamaDefaults, kSilu, describe_granite_moe,
     take<kInterleaved | kBiases | kExperts>},
    {"granitemoehybrid", "granite", R"({"num_local_experts": 8})",
     R"({"hidden_act": "silu", "num_local_experts": 0})", describe_granite_hybrid,
     take<kInterleaved | kBiases>},
    {"phi3", "phi3", R"({"original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5})", kSilu,
     describe_phi3, take<kFused>},
};

}  // namespace

std::span<const Architecture> rotary_decoders() { return kArchitectures; }

}  // namespace suri
