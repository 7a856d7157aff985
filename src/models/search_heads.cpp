// What follows the last layer of a model that embeds or reranks.

#include "base/error.h"
#include "models/blocks.h"
#include "models/labels.h"

namespace suri::models {
namespace {

/// Those of sentence-transformers' Dense modules, in order: llama.cpp's name, and Ollama's.
constexpr std::pair<std::string_view, std::string_view> kDenseNames[] = {{"dense_2", "dense.0"},
                                                                         {"dense_3", "dense.1"}};

void check_dense_size(const Keys& keys, const std::string& key, int size) {
  if (const int stated = keys.size(key, size); stated != size) {
    fail("the key {} is {}, but its tensor has {}", keys.name(key), stated, size);
  }
}

/// Takes a matrix out of the program, and decodes it for the host.
PooledClassifier::Layer host_layer(Builder& model, std::string_view tensor, int rows) {
  Affine affine = model.affine(tensor, rows, model.width);
  const Weight weight = std::move(model.program.weights.back());
  model.program.weights.pop_back();
  PooledClassifier::Layer layer{std::vector<float>(static_cast<size_t>(weight.rows) * model.width),
                                std::move(affine.bias)};
  dequantize(weight.type, weight.data, layer.weights);
  for (float& x : layer.weights) x *= weight.scale(0);
  layer.bias.resize(weight.rows);
  return layer;
}

void make_reranker(Builder& model, int classes) {
  model.network.head = Network::Head::classes;
  model.network.relevant_class = find_relevant_class(model.metadata, model.keys, classes);
  model.network.rerank_template = RerankTemplate::read(model.metadata);
}

}  // namespace

bool has_dense_modules(const Builder& model) {
  return model.has(model.either(kDenseNames[0].first, kDenseNames[0].second));
}

void give_embeddings(Builder& model, ValueId hidden) {
  for (const auto& [usual, ollamas] : kDenseNames) {
    const std::string_view tensor = model.either(usual, ollamas);
    if (!model.has(tensor)) break;
    check_dense_size(model.keys, format("{}_feat_in", usual), model.width_of(hidden));
    hidden = model.linear(tensor, hidden, Tensors::kAny);
    check_dense_size(model.keys, format("{}_feat_out", usual), model.width_of(hidden));
  }
  model.program.hidden = hidden;
}

void classify(Builder& model, ValueId hidden) {
  if (!model.has("cls.output")) return give_embeddings(model, hidden);
  model.program.hidden = hidden;
  ValueId x = model.narrow(hidden, RowSet::scored);
  if (model.has("cls")) x = model.linear("cls", x, model.width, {.activation = Activation::tanh});
  const ValueId logits = model.linear("cls.output", x, Tensors::kAny);
  model.program.logits = logits;
  make_reranker(model, model.width_of(logits));
}

void classify_pooled(Builder& model, ValueId hidden, Pooling pooling, Activation activation) {
  model.program.hidden = hidden;
  PooledClassifier classifier{.pooling = pooling, .activation = activation};
  if (model.has("cls")) {
    classifier.hidden = host_layer(model, "cls", model.width);
    if (model.norm_kind == Normalizer::Kind::layer && model.has("cls.norm")) {
      classifier.layer_norm = model.normalizer("cls.norm", model.width);
    }
  }
  classifier.output = host_layer(model, "cls.output", Tensors::kAny);
  make_reranker(model, static_cast<int>(classifier.output.bias.size()));
  model.network.classifier = std::move(classifier);
}

}  // namespace suri::models
