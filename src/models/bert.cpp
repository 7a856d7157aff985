// BERT, XLM-RoBERTa and Nomic's BERT: encoders that normalise after each block.

#include "models/architectures.h"
#include "models/rotation.h"

namespace suri::models {
namespace {

/// Positions are learned, unless `attending` has a rotation.
void build(Builder& model, const AttentionOptions& attending, const FeedForwardOptions& feeding) {
  model.make_encoder();
  model.norm_kind = Normalizer::Kind::layer;
  ValueId x = model.norm("token_embd_norm", embed(model, 1, !attending.rotation));
  model.for_layers([&](int /*layer*/) {
    x = model.norm("attn_output_norm", attention(model, x, attending, {.residual = x}));
    x = model.norm("layer_output_norm", feed_forward(model, x, feeding, {.residual = x}));
  });
  classify(model, x);
}

}  // namespace

void bert(Builder& model) {
  build(model, {}, {.activation = Activation::gelu_erf, .gated = false});
}

void nomic_bert(Builder& model) {
  const Rotation rotation = scaled_rotation(model, Rotation::Pairing::halves);
  build(model, {.rotation = model.add(rotation)}, {.activation = Activation::silu});
}

}  // namespace suri::models
