// Gemma 2 and 3, and EmbeddingGemma.

#include "base/format.h"
#include "convert/decoders/families.h"
#include "convert/decoders/weights.h"
#include "convert/rope.h"

namespace suri {
namespace {

/// GGUF has no key for Gemma's attention scale. Readers know the one model of each generation that
/// differs, the 27B, by its number of layers.
void describe_gemma(const Config& config, const ModelKeys& keys, int64_t layers_of_27b) {
  const DecoderSizes sizes(config);
  describe_sizes(config, sizes, keys);
  const int64_t scalar = sizes.layers == layers_of_27b ? sizes.width / sizes.heads : sizes.head;
  config.expect(suri::format(R"({{"query_pre_attn_scalar": {}}})", scalar));
  keys.count("attention.sliding_window", config.count("sliding_window"));
  keys.count("attention.sliding_window_pattern",
             full_attention_period(config, "sliding_attention", "sliding_window_pattern"));
}

void describe_gemma2(const Config& config, const ModelKeys& keys) {
  describe_gemma(config, keys, 46);
  describe_rope(config, rope_settings(config), DecoderSizes(config).head, keys);
  keys.real("attn_logit_softcapping", config.positive("attn_logit_softcapping"));
  keys.real("final_logit_softcapping", config.positive("final_logit_softcapping"));
}

void describe_gemma3(const Config& config, const ModelKeys& keys) {
  describe_gemma(config, keys, 62);
  const Config by_layer = config.object("rope_parameters");
  const Config local = by_layer.object("sliding_attention");
  const Config global = config.has("rope_scaling") ? config.object("rope_scaling")
                                                   : by_layer.object("full_attention");
  describe_rope(config, global, DecoderSizes(config).head, keys);
  local.expect(R"({"rope_type": "default"})");
  keys.real("rope.freq_base_swa",
            local.positive_or("rope_theta", config.positive("rope_local_base_freq")));
  if (config.has("final_logit_softcapping")) {
    keys.real("final_logit_softcapping", config.positive("final_logit_softcapping"));
  }
}

bool attends_both_ways(const Config& config) { return config.flag("use_bidirectional_attention"); }

constexpr std::string_view kGemmaFixed = R"({"hidden_activation": "gelu_pytorch_tanh"})";
// A multimodal checkpoint lists only the settings that differ from these.
constexpr std::string_view kGemma3Defaults = R"({
    "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
    "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "rms_norm_eps": 1e-6,
    "max_position_embeddings": 131072, "query_pre_attn_scalar": 256, "tie_word_embeddings": true,
    "sliding_window": 4096, "sliding_window_pattern": 6, "rope_theta": 1e6,
    "rope_local_base_freq": 1e4})";
constexpr auto kTakeGemma3 = take_decoder<kNormsAddOne | kPostNorms | kHeadNorms>;

constexpr Architecture kGemmaFamily[] = {
    {"gemma2", "gemma2",
     R"({"head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window": 4096,
         "sliding_window_pattern": 2, "attn_logit_softcapping": 50, "final_logit_softcapping": 30,
         "tie_word_embeddings": true})",
     kGemmaFixed, describe_gemma2, take_decoder<kNormsAddOne | kPostNorms>},
    {"gemma3", "gemma3", kGemma3Defaults, kGemmaFixed, describe_gemma3, kTakeGemma3},
    {"gemma3_text", "gemma-embedding", kGemma3Defaults, kGemmaFixed, describe_gemma3, kTakeGemma3,
     attends_both_ways},
    {"gemma3_text", "gemma3", kGemma3Defaults, kGemmaFixed, describe_gemma3, kTakeGemma3},
};

}  // namespace

std::span<const Architecture> gemma_family() { return kGemmaFamily; }

}  // namespace suri
