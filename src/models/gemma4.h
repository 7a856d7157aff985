#pragma once

// What Gemma 4 shares with its assistant.

#include <array>

#include "models/blocks.h"

namespace suri::models {

/// The attention of the global layers, and of those with a window. Their rotations are added to the
/// program in that order.
std::array<AttentionOptions, 2> gemma4_attention(Builder& model);
/// The current layer's window, or zero.
int gemma4_window(const Builder& model);
/// The rest of a layer, after its attention has made `attended` from `x`. Each layer takes its part
/// of `own_embeddings`, if the model has those.
ValueId finish_gemma4_layer(Builder& model, ValueId x, ValueId attended,
                            std::optional<ValueId> own_embeddings);

}  // namespace suri::models
