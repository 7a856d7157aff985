// gpt-oss, whose experts are published in MXFP4.

#include "base/error.h"
#include "convert/decoders/families.h"
#include "convert/decoders/weights.h"
#include "formats/bytes.h"

namespace suri {
namespace {

void describe_gpt_oss(const Config& config, const ModelKeys& keys) {
  describe_llama(config, keys);
  describe_experts(config, keys);
  keys.count("expert_feed_forward_length", config.count("intermediate_size"));
  if (full_attention_period(config, "sliding_attention", "sliding_window_pattern") != 2) {
    config.reject("layer_types", "should alternate a sliding layer and a full one");
  }
  keys.count("attention.sliding_window", config.count("sliding_window"));
}

/// One projection of every expert. Its outputs take turns between the `targets`.
void take_expert_projection(const std::string& source, std::initializer_list<const char*> targets,
                            const Shape& shape, Checkpoint& checkpoint) {
  const int64_t turns = std::ssize(targets);
  const int64_t experts = shape[0];
  const int64_t outputs = shape[1] * turns;
  const int64_t inputs = shape[2];
  const int64_t block = type_info(WeightType::MXFP4).block_values;
  Tensor matrices;
  std::optional<Tensor> scales;
  if (checkpoint.has(source + "_blocks") && inputs % block == 0) {
    matrices = checkpoint.take(source + "_blocks", {experts, outputs, inputs / block, block / 2});
    scales = checkpoint.take(source + "_scales", {experts, outputs, inputs / block});
    for (const Tensor* part : {&matrices, &*scales}) {
      if (part->type != WeightType::MXFP4) fail("tensor {} should be U8", abridged(part->name));
    }
  } else {
    matrices = checkpoint.take(source, {experts, inputs, outputs});
  }
  const Tensor biases = checkpoint.take(source + "_bias", {experts, outputs});

  int64_t turn = 0;
  for (const std::string target : targets) {
    const Reordering order = [turns, turn](int64_t output) { return output * turns + turn; };
    SourceWeight& weight = checkpoint.add(target + ".weight", shape, {matrices});
    weight.row_order = order;
    weight.transposed = !scales;
    weight.mxfp4_scales = scales;
    checkpoint.add(target + ".bias", {experts, shape[1]}, {biases}).column_order = order;
    ++turn;
  }
}

void take_gpt_oss(const Config& config, Checkpoint& checkpoint) {
  const DecoderSizes sizes(config);
  const int64_t experts = expert_count(config);
  DecoderWeights weights(config, checkpoint, sizes, kBiases);
  weights.take([&](int64_t) {
    weights.norm("input_layernorm", "attn_norm", sizes.width);
    weights.attention();
    checkpoint.move("self_attn.sinks", "attn_sinks.weight", {sizes.heads});
    weights.norm("post_attention_layernorm", "post_attention_norm", sizes.width);
    checkpoint.weight_and_bias("mlp.router", "ffn_gate_inp", {experts, sizes.width});
    take_expert_projection("mlp.experts.gate_up_proj", {"ffn_gate_exps", "ffn_up_exps"},
                           {experts, sizes.hidden, sizes.width}, checkpoint);
    take_expert_projection("mlp.experts.down_proj", {"ffn_down_exps"},
                           {experts, sizes.width, sizes.hidden}, checkpoint);
  });
}

constexpr Architecture kGptOssFamily[] = {
    {"gpt_oss", "gpt-oss",
     R"({"head_dim": 64, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "sliding_window": 128,
         "sliding_window_pattern": 2, "rope_theta": 150000,
         "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                             "original_max_position_embeddings": 4096}})",
     R"({"swiglu_alpha": 1.702, "swiglu_limit": 7, "attention_bias": true})", describe_gpt_oss,
     take_gpt_oss},
};

}  // namespace

std::span<const Architecture> gpt_oss_family() { return kGptOssFamily; }

}  // namespace suri
