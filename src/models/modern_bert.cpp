// ModernBERT: an encoder that normalises before each block, rotates, and has windows in most
// layers.

#include "base/error.h"
#include "base/log.h"
#include "models/architectures.h"
#include "models/rotation.h"

namespace suri::models {
namespace {

using NamedActivation = std::pair<std::string_view, Activation>;

// As transformers names them. The first of each list is the default.
constexpr NamedActivation kLayerActivations[] = {{"gelu", Activation::gelu_erf},
                                                 {"gelu_pytorch_tanh", Activation::gelu_tanh},
                                                 {"gelu_new", Activation::gelu_tanh},
                                                 {"silu", Activation::silu},
                                                 {"swish", Activation::silu}};
constexpr NamedActivation kHeadActivations[] = {
    {"gelu", Activation::gelu_erf}, {"silu", Activation::silu}, {"tanh", Activation::tanh}};

Activation read_activation(const Keys& keys, std::string_view key,
                           std::span<const NamedActivation> known) {
  const std::string_view stated = keys.text(key, known.front().first);
  for (const auto& [name, activation] : known) {
    if (name == stated) return activation;
  }
  fail("the key {} is \"{:.40}\", which is not supported", keys.name(key), stated);
}

/// Unlike in other models, the layer that sees everything is the first of each period.
bool has_local_attention(const Builder& model) {
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  if (const auto listed = model.keys.layer_entry(kPattern, model.layer())) return *listed != 0;
  const int period = model.keys.count(kPattern, 3);
  return period == 0 || model.layer() % period != 0;
}

Pooling read_classifier_pooling(const Keys& keys) {
  constexpr std::string_view kKey = "classifier.pooling_type";
  const int stated = keys.count(kKey);
  if (stated > 2) fail("the key {} is {}, but should be 1 or 2", keys.name(kKey), stated);
  if (stated == 0) {
    warn(
        "{} is missing, so the reranker reads the mean of the tokens; if its config.json says "
        "\"classifier_pooling\": \"cls\", add --override-kv {}=int:2",
        keys.name(kKey), keys.name(kKey));
  }
  return stated == 2 ? Pooling::cls : Pooling::mean;
}

}  // namespace

void modern_bert(Builder& model) {
  constexpr auto kPairing = Rotation::Pairing::halves;
  const Keys& keys = model.keys;
  model.make_encoder();
  model.norm_kind = Normalizer::Kind::layer;
  // llama.cpp's converter takes transformers' `norm_eps` for the epsilon of an RMS norm.
  model.default_epsilon = keys.positive("attention.layer_norm_rms_epsilon", 1e-5F);
  const int window = keys.count("attention.sliding_window");
  const AttentionOptions global{
      .rotation = model.add(scaled_rotation(model, kPairing, {}, {.base = 1.6e5F}))};
  const AttentionOptions local{.rotation = model.add(plain_rotation(
                                   model, kPairing, keys.positive("rope.freq_base_swa", 1e4F))),
                               .window = centered_window(window)};
  const FeedForwardOptions feeding{read_activation(keys, "hidden_activation", kLayerActivations)};

  ValueId x = model.norm("token_embd_norm", embed(model));
  model.for_layers([&](int layer) {
    const ValueId in = layer > 0 || model.has("attn_norm") ? model.norm("attn_norm", x) : x;
    const bool is_local = has_local_attention(model) && window > 0;
    x = attention(model, in, is_local ? local : global, {.residual = x});
    x = feed_forward(model, model.norm("ffn_norm", x), feeding, {.residual = x});
  });
  x = final_norm(model, x);

  if (model.has("cls.output")) {
    return classify_pooled(model, x, read_classifier_pooling(keys),
                           read_activation(keys, "classifier.activation", kHeadActivations));
  }
  // An embedder's file may still have the keys, and the head that guessed masked words in training.
  keys.pass_over({"classifier.pooling_type", "classifier.activation"});
  for (const char* tensor : {"cls", "cls.norm", "output"}) {
    for (const char* suffix : {"weight", "bias"}) model.skip(tensor, suffix);
  }
  give_embeddings(model, x);
}

}  // namespace suri::models
