// BERT, XLM-RoBERTa and Nomic's BERT: encoders that normalise after each block.

#include "models/architectures.h"
#include "models/rotation.h"

namespace suri::models {
namespace {

/// Positions are learned, unless `attention` has a rotation.
void build(Builder& model, const AttentionOptions& attention, Activation activation) {
  model.make_encoder();
  model.use_layer_norms();
  ValueId x = model.norm("token_embd_norm", model.embed(1, !attention.rotation));
  model.for_layers([&](int /*layer*/) {
    x = model.norm("attn_output_norm", model.attention(x, attention, {.residual = x}));
    x = model.norm("layer_output_norm", model.feed_forward(x, activation, {.residual = x}));
  });
  model.classify(x);
}

}  // namespace

void bert(Builder& model) { build(model, {}, Activation::gelu_erf); }

void nomic_bert(Builder& model) {
  const Rotation rotation = scaled_rotation(model, Rotation::Pairing::halves);
  build(model, {.rotation = model.add(rotation)}, Activation::silu);
}

}  // namespace suri::models
