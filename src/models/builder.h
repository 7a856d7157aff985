#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "models/keys.h"
#include "models/network.h"
#include "models/tensors.h"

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

/// What follows a matrix product; see `Linear`.
struct Then {
  float inner_scale = 1;
  Activation activation = Activation::none;
  float scale = 1;
  std::optional<ValueId> residual;
};

/// Writes a program from a file's tensors, one call an operation or a common group of them.
///
/// Tensors are named as in the file, less ".weight" and, inside a layer, less "blk.N.". A bias, and
/// a matrix's scale, are used wherever the file has one.
class Builder {
 public:
  Builder(const Gguf& file, std::string_view architecture, const NetworkOptions& options);

  const Keys keys;
  const NetworkOptions options;
  const int width;
  const int layers;
  /// For the norms, if the architecture's files may lack the key.
  std::optional<float> default_epsilon;

  /// Call these first. An encoder attends both ways, and keeps no cache.
  void use_layer_norms();
  void make_encoder();

  /// Calls `body(layer)` for each layer.
  template <class Body>
  void for_layers(const Body& body) {
    for (layer_ = 0; layer_ < layers; ++layer_) body(layer_);
    layer_ = -1;
  }

  bool has(std::string_view tensor) const { return tensors_.has(full_name(tensor, "weight")); }
  std::vector<float> optional_numbers(std::string_view tensor, int size);
  Heads heads() const;
  /// How many positions a layer sees, or zero for all. One layer in each period sees all; with a
  /// period of zero, none does.
  int window(int layer, int default_window = 0, int default_period = 0) const;
  int context() const { return network_.context; }
  RotationId add(Rotation rotation);

  /// With `learned_positions`, the position table is added. So is a token-type table in an encoder.
  ValueId embed(float scale = 1, bool learned_positions = false);
  ValueId norm(std::string_view tensor, ValueId in, std::optional<ValueId> residual = {});
  ValueId linear(std::string_view tensor, ValueId in, int rows, const Then& then = {});

  /// Attention over `in` and its output projection, added to `residual` if there is one. After the
  /// last layer's attention only the kept rows are needed, so the result has only those.
  ValueId attention(ValueId in, const AttentionOptions& attention, Then then);
  /// Gated where the layer has a gate, or a double-sized `ffn_up` whose first half is the gate.
  /// A mixture of experts where the layer has a router.
  ValueId feed_forward(ValueId in, Activation activation, const Then& then);

  /// Makes `hidden` the result. Its logits come from `output`, or else from the token table.
  void predict_tokens(ValueId hidden, const Then& then = {});
  /// Makes `hidden` the result, with a classifier if the file has one.
  void classify(ValueId hidden);

  /// Checks for leftover tensors and keys, and gives up the network.
  Network finish();

 private:
  void read_pooling();
  void read_context_limits();
  std::string full_name(std::string_view tensor, std::string_view suffix) const;
  void emit(std::string_view name, Operation operation);
  ValueId value_like(ValueId other, int channels);
  int width_of(ValueId value) const { return network_.program.values[value].width; }
  WeightId weight(std::string_view tensor, int count, int rows, int columns);
  Affine affine(std::string_view tensor, int rows, int columns);
  /// One tensor cut into runs of rows.
  std::vector<Affine> split_affine(std::string_view tensor, std::span<const int> rows, int columns);
  Normalizer normalizer(std::string_view tensor, int size);
  ValueId apply(std::string_view name, Affine affine, ValueId in, const Then& then);
  ValueId narrow(ValueId value, RowSet rows);
  StateId state_for(const Heads& heads, int window);
  ValueId dense_feed_forward(std::string_view suffix, ValueId in, int hidden, Activation activation,
                             const Then& then);
  ValueId experts(ValueId in, Activation activation, const Then& then);

  const Metadata& metadata_;
  Tensors tensors_;
  Network network_;
  Normalizer::Kind norm_kind_ = Normalizer::Kind::rms;
  WeightId token_table_ = 0;
  int layer_ = -1;
};

}  // namespace suri::models
