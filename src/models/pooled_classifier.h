#pragma once

#include <optional>
#include <vector>

#include "program/operations.h"
#include "suri/embedding_request.h"

namespace suri {

/// A reranker's head, for the host to apply once it has pooled an input's hidden states.
struct PooledClassifier {
  struct Layer {
    std::vector<float> weights;  // [output][input]
    std::vector<float> bias;     // [output]
  };

  Pooling pooling = Pooling::last;
  /// If there is a hidden layer, the activation and then any norm follow it.
  std::optional<Layer> hidden;
  /// `gelu_erf`, `silu` or `tanh`.
  Activation activation = Activation::tanh;
  std::optional<Normalizer> layer_norm;
  Layer output;

  /// One for each class.
  std::vector<float> logits(std::vector<float> pooled) const;
};

}  // namespace suri
