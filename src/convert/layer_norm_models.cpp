// GPT-2, BERT and their descendants: layer norms, and as many key heads as query heads.

#include "convert/architecture.h"
#include "convert/rope.h"

namespace suri {
namespace {

/// GPT-2's configuration, and Nomic's first ones, have names of their own for these.
struct LayerNormSizes {
  explicit LayerNormSizes(const Config& config)
      : layers(config.count(config.either("num_hidden_layers", "n_layer"))),
        width(config.count(config.either("hidden_size", "n_embd"))),
        heads(config.count(config.either("num_attention_heads", "n_head"))),
        hidden(config.count_or(config.either("intermediate_size", "n_inner"), 4 * width)),
        positions(config.count(config.either("max_position_embeddings", "n_positions"))),
        vocabulary(config.count("vocab_size")) {}

  int64_t layers, width, heads, hidden, positions, vocabulary;
};

void describe_layer_norm_sizes(const Config& config, const ModelKeys& keys) {
  const LayerNormSizes sizes(config);
  if (sizes.width % sizes.heads != 0) {
    config.reject(config.either("num_attention_heads", "n_head"),
                  "should divide the model's width");
  }
  keys.count("block_count", sizes.layers);
  keys.count("context_length", sizes.positions);
  keys.count("embedding_length", sizes.width);
  keys.count("feed_forward_length", sizes.hidden);
  keys.count("attention.head_count", sizes.heads);
  keys.real("attention.layer_norm_epsilon",
            config.positive(config.either("layer_norm_epsilon", "layer_norm_eps")));
}

// GPT-2.

void take_gpt2(const Config& config, Checkpoint& checkpoint) {
  const LayerNormSizes sizes(config);
  const int64_t width = sizes.width;
  // Its linear layers store their matrices as inputs by outputs.
  const auto linear = [&](const char* source, const char* target, int64_t inputs, int64_t outputs) {
    SourceWeight& weight = checkpoint.weight(source, target, {inputs, outputs});
    weight.shape = {outputs, inputs};
    weight.transposed = true;
    checkpoint.bias(source, target, outputs);
  };
  const Tensor embedding = checkpoint.take("wte.weight", {sizes.vocabulary, width});
  checkpoint.add("token_embd.weight", embedding);
  checkpoint.weight("wpe", "position_embd", {sizes.positions, width});
  for (int64_t layer = 0; layer < sizes.layers; ++layer) {
    checkpoint.enter_layer("h", layer);
    checkpoint.weight_and_bias("ln_1", "attn_norm", {width});
    linear("attn.c_attn", "attn_qkv", width, 3 * width);
    linear("attn.c_proj", "attn_output", width, width);
    checkpoint.weight_and_bias("ln_2", "ffn_norm", {width});
    linear("mlp.c_fc", "ffn_up", width, sizes.hidden);
    linear("mlp.c_proj", "ffn_down", sizes.hidden, width);
  }
  checkpoint.leave_layer();
  checkpoint.weight_and_bias("ln_f", "output_norm", {width});
  take_output(config, embedding, checkpoint);
  checkpoint.skip({".attn.bias", ".attn.masked_bias"});  // the causal mask
}

// Encoders.

void describe_encoder(const Config& config, const ModelKeys& keys) {
  describe_layer_norm_sizes(config, keys);
  keys.flag("attention.causal", false);
  keys.model().metadata.set_uint32("tokenizer.ggml.token_type_count",
                                   config.count("type_vocab_size"));
}

/// RoBERTa and MPNet count positions from just after their padding token's id.
int64_t first_position(const Config& config) {
  return config.text("model_type") == "bert" ? 0 : config.count("pad_token_id", 0) + 1;
}

void describe_bert(const Config& config, const ModelKeys& keys) {
  describe_encoder(config, keys);
  const int64_t context = LayerNormSizes(config).positions - first_position(config);
  if (context < 1) config.reject("pad_token_id", "leaves no positions");
  keys.count("context_length", context);
  if (is_classifier(config)) describe_classifier(config, keys);
}

void take_token_tables(const Config& config, Checkpoint& checkpoint) {
  const LayerNormSizes sizes(config);
  checkpoint.weight("embeddings.word_embeddings", "token_embd", {sizes.vocabulary, sizes.width});
  checkpoint.weight("embeddings.token_type_embeddings", "token_types",
                    {config.count("type_vocab_size"), sizes.width});
}

void take_classifier(const Config& config, Checkpoint& checkpoint) {
  const int64_t width = LayerNormSizes(config).width;
  const bool is_bert = config.text("model_type") == "bert";
  checkpoint.weight_and_bias(is_bert ? "pooler.dense" : "classifier.dense", "cls", {width, width});
  checkpoint.weight_and_bias(is_bert ? "classifier" : "classifier.out_proj", "cls.output",
                             {std::ssize(class_labels(config)), width});
}

void skip_training_heads(Checkpoint& checkpoint) {
  checkpoint.skip({"pooler.", "cls.", "lm_head.", "embeddings.position_ids"});
}

/// The modules of a layer's attention.
struct BertAttention {
  const char *query, *key, *value, *output, *norm;
};

/// All but the tables of tokens and their types.
void take_bert_layers(const Config& config, Checkpoint& checkpoint, const BertAttention& names) {
  const LayerNormSizes sizes(config);
  const int64_t width = sizes.width;
  const Tensor positions =
      checkpoint.take("embeddings.position_embeddings.weight", {sizes.positions, width});
  const int64_t first = first_position(config);
  checkpoint.add("position_embd.weight", slice_rows(positions, first, sizes.positions - first));
  checkpoint.weight_and_bias("embeddings.LayerNorm", "token_embd_norm", {width});
  for (int64_t layer = 0; layer < sizes.layers; ++layer) {
    checkpoint.enter_layer("encoder.layer", layer);
    checkpoint.weight_and_bias(names.query, "attn_q", {width, width});
    checkpoint.weight_and_bias(names.key, "attn_k", {width, width});
    checkpoint.weight_and_bias(names.value, "attn_v", {width, width});
    checkpoint.weight_and_bias(names.output, "attn_output", {width, width});
    checkpoint.weight_and_bias(names.norm, "attn_output_norm", {width});
    checkpoint.weight_and_bias("intermediate.dense", "ffn_up", {sizes.hidden, width});
    checkpoint.weight_and_bias("output.dense", "ffn_down", {width, sizes.hidden});
    checkpoint.weight_and_bias("output.LayerNorm", "layer_output_norm", {width});
  }
  checkpoint.leave_layer();
  if (is_classifier(config)) take_classifier(config, checkpoint);
  skip_training_heads(checkpoint);
}

void take_bert(const Config& config, Checkpoint& checkpoint) {
  take_token_tables(config, checkpoint);
  take_bert_layers(config, checkpoint,
                   {"attention.self.query", "attention.self.key", "attention.self.value",
                    "attention.output.dense", "attention.output.LayerNorm"});
}

void describe_mpnet(const Config& config, const ModelKeys& keys) {
  describe_bert(config, keys);
  keys.count("attention.relative_buckets_count", config.count("relative_attention_num_buckets"));
}

void take_mpnet(const Config& config, Checkpoint& checkpoint) {
  const LayerNormSizes sizes(config);
  checkpoint.weight("embeddings.word_embeddings", "token_embd", {sizes.vocabulary, sizes.width});
  checkpoint.weight("encoder.relative_attention_bias", "attn_rel_b",
                    {config.count("relative_attention_num_buckets"), sizes.heads});
  take_bert_layers(config, checkpoint,
                   {"attention.attn.q", "attention.attn.k", "attention.attn.v", "attention.attn.o",
                    "attention.LayerNorm"});
}

void describe_nomic_bert(const Config& config, const ModelKeys& keys) {
  describe_encoder(config, keys);
  const LayerNormSizes sizes(config);
  keys.count("context_length", config.count_or("max_trained_positions", sizes.positions));
  describe_rope(config, rope_settings(config), sizes.width / sizes.heads, keys);
  if (config.has("rotary_emb_base"))
    keys.real("rope.freq_base", config.positive("rotary_emb_base"));
  if (config.has("rotary_scaling_factor")) describe_dynamic_rope(keys);
}

void take_nomic_bert(const Config& config, Checkpoint& checkpoint) {
  const LayerNormSizes sizes(config);
  const int64_t width = sizes.width;
  take_token_tables(config, checkpoint);
  checkpoint.weight_and_bias("emb_ln", "token_embd_norm", {width});
  for (int64_t layer = 0; layer < sizes.layers; ++layer) {
    checkpoint.enter_layer("encoder.layers", layer);
    checkpoint.weight("attn.Wqkv", "attn_qkv", {3 * width, width});
    checkpoint.weight("attn.out_proj", "attn_output", {width, width});
    checkpoint.weight_and_bias("norm1", "attn_output_norm", {width});
    checkpoint.weight("mlp.fc11", "ffn_up", {sizes.hidden, width});
    checkpoint.weight("mlp.fc12", "ffn_gate", {sizes.hidden, width});
    checkpoint.weight("mlp.fc2", "ffn_down", {width, sizes.hidden});
    checkpoint.weight_and_bias("norm2", "layer_output_norm", {width});
  }
  checkpoint.leave_layer();
  skip_training_heads(checkpoint);
}

constexpr std::string_view kBertDefaults =
    R"({"layer_norm_eps": 1e-12, "type_vocab_size": 2, "pad_token_id": 1})";
constexpr std::string_view kBertFixed =
    R"({"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": false,
        "is_causal": false})";

constexpr Architecture kLayerNormModels[] = {
    {"gpt2", "gpt2", R"({"layer_norm_epsilon": 1e-5, "tie_word_embeddings": true})",
     R"({"activation_function": "gelu_new", "scale_attn_weights": true,
         "scale_attn_by_inverse_layer_idx": false})",
     describe_layer_norm_sizes, take_gpt2},
    {"bert", "bert", kBertDefaults, kBertFixed, describe_bert, take_bert},
    {"xlm-roberta", "bert", kBertDefaults, kBertFixed, describe_bert, take_bert},
    // transformers assumes this padding token and this many buckets, whatever config.json says.
    {"mpnet", "mpnet",
     R"({"layer_norm_eps": 1e-12, "type_vocab_size": 1, "pad_token_id": 1,
         "relative_attention_num_buckets": 32})",
     R"({"hidden_act": "gelu", "pad_token_id": 1, "relative_attention_num_buckets": 32})",
     describe_mpnet, take_mpnet},
    {"nomic_bert", "nomic-bert",
     R"({"layer_norm_eps": 1e-12, "type_vocab_size": 2, "rope_theta": 1000})",
     R"({"hidden_act": "silu", "activation_function": "swiglu", "causal": false, "prenorm": false,
         "rotary_emb_fraction": 1, "rotary_emb_interleaved": false, "moe_every_n_layers": 0,
         "is_causal": false, "use_rms_norm": false, "parallel_block": false,
         "rotary_emb_scale_base": null, "scale_attn_weights": true,
         "scale_attn_by_inverse_layer_idx": false})",
     describe_nomic_bert, take_nomic_bert},
};

}  // namespace

bool is_classifier(const Config& config) { return saved_by(config, "ForSequenceClassification"); }

std::vector<std::string> class_labels(const Config& config) {
  if (!config.has("id2label")) {
    constexpr int64_t kMostLabels = 1 << 16;
    const int64_t count = config.count_or("num_labels", 2);
    if (count > kMostLabels) config.reject("num_labels", "is too large");
    std::vector<std::string> labels;
    while (std::ssize(labels) < count) labels.push_back("LABEL_" + std::to_string(labels.size()));
    return labels;
  }
  const Config names = config.object("id2label");
  std::vector<std::string> labels = {names.text("0")};
  while (names.has(std::to_string(labels.size()))) {
    labels.push_back(names.text(std::to_string(labels.size())));
  }
  return labels;
}

void describe_classifier(const Config& config, const ModelKeys& keys) {
  keys.count("pooling_type", static_cast<int>(PoolingType::rank));
  keys.model().metadata.set_texts(keys.full("classifier.output_labels"), class_labels(config));
}

std::span<const Architecture> layer_norm_models() { return kLayerNormModels; }

}  // namespace suri
