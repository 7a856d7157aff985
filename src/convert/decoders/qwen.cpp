// Qwen 2 and 3.

#include "convert/decoders/families.h"
#include "convert/decoders/weights.h"

namespace suri {
namespace {

void describe_qwen(const Config& config, const ModelKeys& keys) {
  describe_llama(config, keys);
  if (!config.flag("use_sliding_window")) return;
  describe_window(config, keys, config.count("max_window_layers", 0));
}

void describe_qwen3_moe(const Config& config, const ModelKeys& keys) {
  describe_llama(config, keys);
  if (config.flag("use_sliding_window")) describe_window(config, keys, 0);
  describe_experts(config, keys);
  keys.count("expert_feed_forward_length", config.count("moe_intermediate_size"));
}

constexpr Architecture kQwenFamily[] = {
    {"qwen2", "qwen2", R"({"max_window_layers": 28, "sliding_window": 4096})", kSilu, describe_qwen,
     take_decoder<kBiases>},
    {"qwen3", "qwen3", R"({"head_dim": 128, "max_window_layers": 28, "sliding_window": 4096})",
     kSilu, describe_qwen, take_decoder<kHeadNorms>},
    {"qwen3_moe", "qwen3moe", R"({"norm_topk_prob": false, "sliding_window": 4096})",
     R"({"hidden_act": "silu", "norm_topk_prob": true, "decoder_sparse_step": 1,
         "mlp_only_layers": []})",
     describe_qwen3_moe, take_decoder<kHeadNorms | kExperts>},
};

}  // namespace

std::span<const Architecture> qwen_family() { return kQwenFamily; }

}  // namespace suri
