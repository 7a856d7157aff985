#pragma once

// The coarse operations that models are made of. `backends/reference` defines what each computes.
// An option belongs here only when it saves a launch or a pass over memory.

#include <cstddef>
#include <optional>
#include <variant>
#include <vector>

namespace suri {

// Indices into the lists of a `Program`.
using ValueId = int;
using WeightId = int;
using StateId = int;
using GroupId = int;
using RotationId = int;

enum class Activation { none, silu, gelu_tanh, gelu_erf, tanh };

/// out = scale * tokens[token] + positions[position] + types[token type]
struct Embed {
  WeightId tokens = 0;
  float scale = 1;
  std::optional<WeightId> positions;
  std::optional<WeightId> types;
  ValueId out = 0;
};

/// A normalisation and the learned gain and bias that follow it.
struct Normalizer {
  enum class Kind { rms, layer };
  Kind kind = Kind::rms;
  float epsilon = 0;
  std::vector<float> gain;
  std::vector<float> bias;  // may be empty
};

/// out = normalizer(in) + residual
struct Norm {
  ValueId in = 0;
  Normalizer normalizer;
  std::optional<ValueId> residual;
  ValueId out = 0;
};

/// weight * x + bias
struct Affine {
  WeightId weight = 0;
  std::vector<float> bias;  // may be empty
};

/// For each part, out = scale * activation(affine(in) * inner_scale) + residual.
struct Linear {
  static constexpr size_t kMaxParts = 3;

  struct Part {
    Affine affine;
    ValueId out = 0;
  };
  ValueId in = 0;
  std::vector<Part> parts;  // each in its own format
  float inner_scale = 1;
  Activation activation = Activation::none;
  float scale = 1;
  std::optional<ValueId> residual;
};

/// out = activation(gate(in)) * up(in)
struct GatedLinear {
  ValueId in = 0;
  Affine gate;
  Affine up;
  Activation activation = Activation::silu;
  ValueId out = 0;
};

/// Normalises and rotates each head of the queries and keys, and writes the keys and values to the
/// rows' slots in `state`.
struct RopeStore {
  ValueId queries = 0;
  ValueId keys = 0;
  ValueId values = 0;
  std::optional<Normalizer> query_norm;
  std::optional<Normalizer> key_norm;
  std::optional<RotationId> rotation;
  StateId state = 0;
  ValueId out = 0;  // the queries
};

/// Softmax attention of each row over its own sequence's slots in `state`. Consecutive query heads
/// share a KV head. A query head has the size of a key, and a head of `out` that of a value.
struct Attention {
  ValueId queries = 0;
  StateId state = 0;
  float scale = 1;
  /// If positive, a score s becomes soft_cap * tanh(s / soft_cap).
  float soft_cap = 0;
  bool causal = true;
  /// If positive, a row sees this many positions, its own included. Causal only.
  int window = 0;
  ValueId out = 0;
};

/// Chooses each row's best experts by softmax of `scores`; ties go to the lower index.
struct Route {
  ValueId scores = 0;
  /// Make the chosen experts' shares sum to one.
  bool renormalize = true;
  ValueId experts = 0;  // indices, best first, held as floats
  ValueId shares = 0;
};

/// out = scale * sum(share * down(activation(gate(in)) * up(in))) + residual, summed in the order
/// of `experts`. Each weight stacks one matrix an expert.
struct Experts {
  ValueId in = 0;
  ValueId experts = 0;
  ValueId shares = 0;
  WeightId gate = 0;
  WeightId up = 0;
  WeightId down = 0;
  Activation activation = Activation::silu;
  float scale = 1;
  std::optional<ValueId> residual;
  ValueId out = 0;
};

/// Keeps the rows of `in` that belong to the next smaller `RowSet`.
struct Gather {
  ValueId in = 0;
  ValueId out = 0;
};

using Operation =
    std::variant<Embed, Norm, Linear, GatedLinear, RopeStore, Attention, Route, Experts, Gather>;

}  // namespace suri
