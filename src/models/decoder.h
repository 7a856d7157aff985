#pragma once

#include "models/blocks.h"

namespace suri::models {

/// What varies among the decoders that normalise before each block, as Llama does.
struct Decoder {
  float embedding_scale = 1;
  bool learned_positions = false;
  /// Each layer's window comes from the file.
  AttentionOptions attention;
  FeedForwardOptions feed_forward;
  /// Multiplies each block's output before it is added to the stream.
  float residual_scale = 1;
  float logit_scale = 1;
};

void build(Builder& model, const Decoder& decoder);

}  // namespace suri::models
