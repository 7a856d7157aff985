// ModernBERT, and mmBERT, which has its layers.

#include <algorithm>

#include "base/format.h"
#include "convert/architecture.h"
#include "formats/bytes.h"

namespace suri {
namespace {

/// The setting's value, which must be one of `known`.
std::string one_of(const Config& config, std::string_view key,
                   std::initializer_list<std::string_view> known) {
  std::string value = config.text(key);
  if (std::ranges::count(known, value) == 0) {
    config.reject(key, suri::format("is {}, which is not supported", abridged(value)));
  }
  return value;
}

/// Each period starts with a layer that sees everything.
int64_t global_period(const Config& config) {
  const std::vector<std::string> types = config.texts("layer_types");
  if (types.empty()) return config.count("global_attn_every_n_layers");
  const int64_t period = std::find(types.begin() + 1, types.end(), types.front()) - types.begin();
  bool repeats = std::ssize(types) == config.count("num_hidden_layers");
  for (int64_t i = 0; i < std::ssize(types); ++i) {
    repeats &= types[i] == (i % period == 0 ? "full_attention" : "sliding_attention");
  }
  if (!repeats)
    config.reject("layer_types", "should repeat a full layer and then some sliding ones");
  return period;
}

void describe_modern_bert(const Config& config, const ModelKeys& keys) {
  const int64_t width = config.count("hidden_size");
  const int64_t heads = config.count("num_attention_heads");
  if (width % (2 * heads) != 0) {
    config.reject("num_attention_heads", "should divide the model's width into even heads");
  }
  keys.count("block_count", config.count("num_hidden_layers"));
  keys.count("context_length", config.count("max_position_embeddings"));
  keys.count("embedding_length", width);
  keys.count("feed_forward_length", config.count("intermediate_size"));
  keys.count("attention.head_count", heads);
  keys.real("attention.layer_norm_epsilon", config.positive("norm_eps"));
  keys.flag("attention.causal", false);
  keys.count("attention.sliding_window", config.count("local_attention"));
  keys.count("attention.sliding_window_pattern", global_period(config));
  keys.text("hidden_activation",
            one_of(config, "hidden_activation",
                   {"gelu", "gelu_pytorch_tanh", "gelu_new", "silu", "swish"}));
  const auto base_of = [&](const char* layer_type, const char* older_key) {
    const Config rope = config.object("rope_parameters").object(layer_type);
    rope.expect(R"({"rope_type": "default"})");
    return rope.positive_or("rope_theta", config.positive(older_key));
  };
  keys.real("rope.freq_base", base_of("full_attention", "global_rope_theta"));
  keys.real("rope.freq_base_swa", base_of("sliding_attention", "local_rope_theta"));

  if (!is_classifier(config)) return;
  describe_classifier(config, keys);
  const bool is_mean = one_of(config, "classifier_pooling", {"cls", "mean"}) == "mean";
  keys.count("classifier.pooling_type",
             static_cast<int>(is_mean ? PoolingType::mean : PoolingType::first));
  keys.text("classifier.activation",
            one_of(config, "classifier_activation", {"gelu", "silu", "tanh"}));
}

void take_modern_bert(const Config& config, Checkpoint& checkpoint) {
  const int64_t width = config.count("hidden_size");
  const int64_t hidden = config.count("intermediate_size");
  const auto take = [&](const char* source, const char* target, const Shape& shape,
                        const char* bias_setting) {
    checkpoint.weight(source, target, shape);
    if (config.flag(bias_setting)) checkpoint.bias(source, target, shape.front());
  };
  checkpoint.weight("embeddings.tok_embeddings", "token_embd", {config.count("vocab_size"), width});
  take("embeddings.norm", "token_embd_norm", {width}, "norm_bias");
  for (int64_t layer = 0; layer < config.count("num_hidden_layers"); ++layer) {
    checkpoint.enter_layer("layers", layer);
    if (layer > 0) take("attn_norm", "attn_norm", {width}, "norm_bias");
    take("attn.Wqkv", "attn_qkv", {3 * width, width}, "attention_bias");
    take("attn.Wo", "attn_output", {width, width}, "attention_bias");
    take("mlp_norm", "ffn_norm", {width}, "norm_bias");
    take("mlp.Wi", "ffn_up", {2 * hidden, width}, "mlp_bias");
    take("mlp.Wo", "ffn_down", {width, hidden}, "mlp_bias");
  }
  checkpoint.leave_layer();
  take("final_norm", "output_norm", {width}, "norm_bias");
  if (is_classifier(config)) {
    take("head.dense", "cls", {width, width}, "classifier_bias");
    take("head.norm", "cls.norm", {width}, "norm_bias");
    checkpoint.weight_and_bias("classifier", "cls.output",
                               {std::ssize(class_labels(config)), width});
  }
  checkpoint.skip({"head.", "decoder."});  // they guess masked words
}

constexpr Architecture kModernBertFamily[] = {
    {"modernbert", "modern-bert",
     R"({"norm_eps": 1e-5, "local_attention": 128, "global_attn_every_n_layers": 3,
         "global_rope_theta": 160000, "local_rope_theta": 10000, "hidden_activation": "gelu",
         "classifier_pooling": "cls", "classifier_activation": "gelu"})",
     R"({"rope_scaling": null, "is_causal": false, "causal_mask": false})", describe_modern_bert,
     take_modern_bert},
};

}  // namespace

std::span<const Architecture> modern_bert_family() { return kModernBertFamily; }

}  // namespace suri
