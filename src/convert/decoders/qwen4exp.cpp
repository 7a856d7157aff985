// Qwen3.8-Flash-Next: Qwen 3.5's mixture of experts, with several residual streams, a table of
// n-grams and an indexer for attention.

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>

#include "base/format.h"
#include "base/numbers.h"
#include "convert/decoders/families.h"
#include "convert/decoders/qwen35.h"

namespace suri {
namespace {

/// The layer that reads the table of n-grams, or -1. A checkpoint counts from 1.
int32_t ngram_layer(const Config& config) {
  const std::vector<int32_t> ids = config.ids("ple_layer_ids");
  if (ids.empty()) return -1;
  if (ids.size() > 1 || ids[0] < 1 || ids[0] > config.count("num_hidden_layers")) {
    config.reject("ple_layer_ids", "should list at most one of the model's layers");
  }
  return ids[0] - 1;
}

int64_t ngram_heads(const Config& config) {
  return (config.count("ngram_size", 2) - 1) * config.count("heads_per_ngram");
}

int64_t ngram_width(const Config& config) {
  return config.count(config.either("ple_embed_dim", "hidden_size"));
}

void describe_ngrams(const Config& config, const ModelKeys& keys) {
  if (ngram_width(config) % ngram_heads(config) != 0) {
    config.reject("ple_embed_dim", "should be a multiple of the heads of all n-grams");
  }
  keys.counts("ple.layers", std::vector{ngram_layer(config)});
  keys.count("ple.ngram_size", config.count("ngram_size"));
  keys.count("ple.heads_per_ngram", config.count("heads_per_ngram"));
  keys.count("ple.conv_kernel", config.count("ple_conv_kernel_size"));
  keys.count("embedding_length_per_layer_input", ngram_width(config) / ngram_heads(config));
  // This may be one token or a list, of which the first separates n-grams.
  const std::vector<int32_t> ends = config.ids("eos_token_id");
  if (ends.empty()) config.reject("eos_token_id", "is needed to separate n-grams");
  keys.count("ple.eos_token_id", ends.front());
}

void describe_qwen4exp(const Config& config, const ModelKeys& keys) {
  if (!config.holds("output_gate_type", R"("sigmoid")"))
    config.reject("output_gate_type", "should be sigmoid");
  describe_qwen35_moe(config, keys);
  keys.count("hyper_connection.count", config.count("hc_count", 2));
  keys.count("hyper_connection.low_rank", config.count("hc_lowrank"));
  keys.count("attention.indexer.head_count", config.count("indexer_n_heads"));
  keys.count("attention.indexer.key_length", config.count("indexer_head_dim"));
  keys.count("attention.indexer.top_k", config.count("indexer_budget"));
  if (ngram_layer(config) >= 0) describe_ngrams(config, keys);
}

/// `source` is a module, and `target` the start of its tensors' names. The norm is left to the
/// caller.
void take_stream_mixer(const Config& config, const std::string& source, const std::string& target,
                       DecoderWeights& weights) {
  const int64_t wide = config.count("hc_count") * config.count("hidden_size");
  const int64_t rank = config.count("hc_lowrank");
  weights.linear(source + ".input_mix_weight_down", target + "_down", {rank, wide});
  weights.linear(source + ".input_mix_weight_up", target + "_up", {wide, rank});
}

void take_indexer(const Config& config, Checkpoint& checkpoint, DecoderWeights& weights) {
  const int64_t size = config.count("indexer_head_dim");
  const int64_t queries = config.count("indexer_n_heads") * size;
  const Tensor both = checkpoint.take("self_attn.indexer.index_qk_proj.weight",
                                      {queries + size, config.count("hidden_size")});
  checkpoint.add("indexer.q_proj.weight", slice_rows(both, 0, queries));
  checkpoint.add("indexer.k_proj.weight", slice_rows(both, queries, size));
  weights.norm("self_attn.indexer.q_layernorm", "indexer.q_norm", size);
  weights.norm("self_attn.indexer.k_layernorm", "indexer.k_norm", size);
}

/// Sets the keys of the hash, and returns the table's rows before its padding.
int64_t take_hash(const Config& config, Checkpoint& checkpoint, const ModelKeys& keys) {
  const auto take = [&](const std::string& source, std::string_view key, int64_t count) {
    const Tensor tensor = checkpoint.take("ple.ple_embedding." + source, {count, 2});
    std::vector<uint64_t> numbers(tensor.data.size() / sizeof(uint64_t));
    std::memcpy(numbers.data(), tensor.data.data(), sizeof(uint64_t) * numbers.size());
    keys.model().metadata.set_uint64s(keys.full(key), numbers);
    return numbers;
  };
  take("layer_multipliers", "ple.layer_multipliers", config.count("ngram_size"));
  take("ngram_heads_offsets", "ple.head_offsets", ngram_heads(config));
  const auto sizes = take("ngram_heads_vocab_sizes", "ple.head_vocab_sizes", ngram_heads(config));
  const uint64_t rows = std::accumulate(sizes.begin(), sizes.end(), uint64_t{0});
  if (rows == 0 || rows > std::numeric_limits<int32_t>::max()) {
    config.reject("ngram_vocab_size_base", "gives a table of n-grams that is empty or too large");
  }
  return static_cast<int64_t>(rows);
}

/// The table is whole, or in shards of which the last may be shorter.
void take_ngram_table(const Config& config, Checkpoint& checkpoint, int64_t used_rows) {
  const std::string module = "ple.ple_embedding.ngram_embedding";
  const int64_t rows = round_up(used_rows, config.count("make_ngram_vocab_size_divisible_by"));
  const int64_t size = ngram_width(config) / ngram_heads(config);
  std::vector<Tensor> shards;
  if (checkpoint.has(module + ".weight")) {
    shards.push_back(checkpoint.take(module + ".weight", {rows, size}));
  } else {
    const int64_t each = ceil_div(rows, config.count("split_ngram_parts"));
    for (int64_t first = 0; first < rows; first += each) {
      shards.push_back(checkpoint.take(suri::format("{}.shard_{}.weight", module, shards.size()),
                                       {std::min(each, rows - first), size}));
    }
  }
  checkpoint.model().weights.push_back(
      {"per_layer_token_embd.weight", {rows, size}, std::move(shards)});
}

void take_ngram_layer(const Config& config, Checkpoint& checkpoint, DecoderWeights& weights) {
  const int64_t width = config.count("hidden_size");
  const int64_t wide = config.count("hc_count") * width;
  weights.linear("ple.key_proj", "ple_key", {wide, ngram_width(config)});
  weights.linear("ple.value_proj", "ple_value", {width, ngram_width(config)});
  for (const std::string norm : {"norm_key", "norm_query", "norm_conv"})
    weights.norm("ple." + norm, "ple_" + norm, wide);
  weights.convolution("ple.conv1d", "ple_conv1d", wide, config.count("ple_conv_kernel_size"));
  take_ngram_table(config, checkpoint,
                   take_hash(config, checkpoint, ModelKeys(checkpoint.model(), "qwen4exp")));
}

void take_qwen4exp(const Config& config, Checkpoint& checkpoint) {
  const DecoderSizes sizes = qwen35_sizes(config);
  const int64_t streams = config.count("hc_count");
  DecoderWeights weights(config, checkpoint, sizes, kNormsAddOne | kQueryGates);
  const auto take_connection = [&](const std::string& source, const std::string& target) {
    weights.norm(source + ".hc_norm", target + "_norm", streams * sizes.width);
    take_stream_mixer(config, source, target, weights);
    weights.linear(source + ".block_inject_weight", target + "_inject",
                   {streams, streams * sizes.width});
  };
  std::vector<int32_t> block_sizes;
  const auto take_layer = [&](int64_t layer) {
    if (layer == ngram_layer(config)) take_ngram_layer(config, checkpoint, weights);
    take_connection("attn_hyper_connection", "hc_attn");
    block_sizes.push_back(0);
    if ((layer + 1) % delta_period(config) != 0) {
      take_delta_rule(config, false, checkpoint, weights);
    } else {
      weights.head_norms();
      weights.attention();
      take_indexer(config, checkpoint, weights);
      block_sizes.back() = static_cast<int32_t>(config.count("indexer_compress_ratio"));
    }
    take_connection("mlp_hyper_connection", "hc_ffn");
    take_qwen35_experts(config, weights);
  };
  weights.take(take_layer, {.norm = "hyper_connection_mixer.hc_norm",
                            .norm_target = "output_hc_norm",
                            .streams = streams});
  take_stream_mixer(config, "hyper_connection_mixer", "output_hc", weights);
  ModelKeys(checkpoint.model(), "qwen4exp").counts("attention.compress_ratios", block_sizes);
  checkpoint.skip({"mtp."});  // suri does not use this family's prediction layer
}

constexpr std::string_view kQwen4ExpDefaults = R"({
    "head_dim": 256, "rms_norm_eps": 1e-6, "full_attention_interval": 4,
    "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
    "linear_num_key_heads": 16, "linear_num_value_heads": 32, "hc_count": 4, "hc_lowrank": 320,
    "ple_conv_kernel_size": 4, "ngram_size": 3, "heads_per_ngram": 8,
    "make_ngram_vocab_size_divisible_by": 128, "split_ngram_parts": 512})";
constexpr std::string_view kQwen4ExpFixed = R"({
    "hidden_act": "silu", "attention_bias": false, "norm_topk_prob": true, "indexer_kv_heads": 1})";

constexpr Architecture kQwen4ExpFamily[] = {
    {"qwen4_exp", "qwen4exp", kQwen4ExpDefaults, kQwen4ExpFixed, describe_qwen4exp, take_qwen4exp},
    {"qwen4_exp_text", "qwen4exp", kQwen4ExpDefaults, kQwen4ExpFixed, describe_qwen4exp,
     take_qwen4exp},
};

}  // namespace

std::span<const Architecture> qwen4exp_family() { return kQwen4ExpFamily; }

}  // namespace suri
