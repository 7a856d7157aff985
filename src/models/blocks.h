#pragma once

// The groups of operations that most architectures are made of. One that needs another writes it
// the same way, in its own file.

#include <optional>

#include "models/builder.h"

namespace suri::models {

/// The sizes of a layer's attention.
struct Heads {
  int queries = 0;
  int keys = 0;
  int size = 0;
};

struct AttentionOptions {
  std::optional<RotationId> rotation;
  /// Each head of the queries and keys is normalised, if the layer has tensors for that.
  bool head_norms = false;
  /// Zero is the file's scale, or else one over the root of the head size.
  float scale = 0;
  float soft_cap = 0;
  int window = 0;
};

struct FeedForwardOptions {
  Activation activation = Activation::silu;
  /// The gate is `ffn_gate` or, without that, the first half of a double-sized `ffn_up`.
  bool gated = true;
};

/// Of the current layer, or else of the first.
Heads read_heads(const Builder& model);
/// How many positions the current layer sees, or zero for all. One layer in each period sees all;
/// with a period of zero, none does.
int read_window(const Builder& model, int default_window = 0, int default_period = 0);

/// With `learned_positions`, the position table is added. So is a token-type table in an encoder.
ValueId embed(Builder& model, float scale = 1, bool learned_positions = false);
/// Attention over `in`, and its output projection. After the last layer's attention only the kept
/// rows are needed, so the result has only those.
ValueId attention(Builder& model, ValueId in, const AttentionOptions& options, const Then& then);
/// A gated one is a mixture of experts where the layer has a router.
ValueId feed_forward(Builder& model, ValueId in, const FeedForwardOptions& options,
                     const Then& then);

/// Makes `hidden` the result. Its logits come from `output`, or else from the token table.
void predict_tokens(Builder& model, ValueId hidden, const Then& then = {});
/// Makes `hidden` the result, with a classifier if the file has one.
void classify(Builder& model, ValueId hidden);

}  // namespace suri::models
