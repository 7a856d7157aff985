#include "models/builder.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/error.h"
#include "formats/own_keys.h"
#include "models/unread_keys.h"

namespace suri::models {

Builder::Builder(const Gguf& file, std::string_view architecture, const NetworkOptions& options)
    : metadata(file.metadata),
      keys(file.metadata, architecture),
      options(options),
      width(keys.size("embedding_length")),
      layers(keys.size("block_count")),
      tensors_(file) {
  network.context = keys.size("context_length");
  if (!keys.flag("attention.causal", true)) make_encoder();
}

void Builder::make_encoder() {
  if (keys.flag("attention.causal", false)) {
    fail("the key {} is true, but this architecture attends both ways",
         keys.name("attention.causal"));
  }
  network.causal = false;
  network.pooling = Pooling::mean;
}

Network Builder::finish() {
  tensors_.review_leftovers();
  if (const int out = keys.count("embedding_length_out"); out != 0 && out != width) {
    fail("the key {} asks for a projection after pooling, which is not supported",
         keys.name("embedding_length_out"));
  }
  read_pooling();
  read_context_limits();
  network.prompts = EmbeddingPrompts(metadata);
  review_unread_keys(metadata, keys);
  return std::move(network);
}

void Builder::read_pooling() {
  // A file that says "none" only lacks the information: its vectors are asked for pooled all the
  // same.
  constexpr std::array kPoolings = {Pooling::mean, Pooling::cls, Pooling::last, Pooling::cls};
  const size_t pooling = keys.count("pooling_type");
  if (pooling > kPoolings.size())
    fail("the key {} is {}, which is unknown", keys.name("pooling_type"), pooling);
  if (pooling > 0) network.pooling = kPoolings.at(pooling - 1);
  // In a decoder the first token sees nothing else; its rerankers read the last.
  if (network.causal && pooling == kPoolings.size()) network.pooling = Pooling::last;
}

void Builder::read_context_limits() {
  const int64_t usual = metadata.integer(own_key::kDefaultContext).value_or(network.context);
  if (usual < 1) fail("the key {} is {}, but should be above 0", own_key::kDefaultContext, usual);
  network.default_context = static_cast<int>(std::min<int64_t>(usual, network.context));
  const bool is_rescaled =
      options.rope_freq_base > 0 || options.rope_freq_scale > 0 || !options.rope_scaling.empty();
  network.has_fixed_context =
      network.has_learned_positions ||
      (metadata.flag(own_key::kFixedContext).value_or(false) && !is_rescaled);
}

std::string Builder::full_name(std::string_view tensor, std::string_view suffix) const {
  return layer_ < 0 ? format("{}.{}", tensor, suffix)
                    : format("blk.{}.{}.{}", layer_, tensor, suffix);
}

void Builder::skip(std::string_view tensor, std::string_view suffix) {
  tensors_.skip(full_name(tensor, suffix));
}

void Builder::emit(std::string_view name, Operation operation) {
  program.instructions.push_back({std::move(operation), std::string(name), layer_});
}

ValueId Builder::value_like(ValueId other, int channels) {
  return program.add_value(channels, program.values[other].rows);
}

WeightId Builder::weight(std::string_view tensor, int count, int rows, int columns) {
  std::vector<Weight>& weights = program.weights;
  weights.push_back(tensors_.weight(full_name(tensor, "weight"), count, rows, columns));
  weights.back().scales = tensors_.matrix_scales(full_name(tensor, "scale"), count);
  // It is for engines that round the product's input to the weight's own narrow floats.
  skip(tensor, "input_scale");
  return static_cast<WeightId>(weights.size()) - 1;
}

Affine Builder::affine(std::string_view tensor, int rows, int columns) {
  const WeightId id = weight(tensor, 1, rows, columns);
  return {id, tensors_.optional_numbers(full_name(tensor, "bias"), program.weights[id].rows)};
}

std::vector<Affine> Builder::split_affine(std::string_view tensor, std::span<const int> rows,
                                          int columns) {
  std::vector<Weight>& weights = program.weights;
  const Affine whole = affine(tensor, std::accumulate(rows.begin(), rows.end(), 0), columns);
  const Weight source = std::move(weights.back());
  weights.pop_back();
  std::vector<Affine> parts;
  int first = 0;
  for (const int count : rows) {
    Affine& part = parts.emplace_back(Affine{static_cast<WeightId>(weights.size())});
    weights.push_back(
        {source.type, 1, count, columns, source.row(0, first), source.file, source.scales});
    if (!whole.bias.empty()) {
      part.bias.assign(whole.bias.begin() + first, whole.bias.begin() + first + count);
    }
    first += count;
  }
  return parts;
}

std::vector<float> Builder::optional_numbers(std::string_view tensor, int size) {
  return tensors_.optional_numbers(full_name(tensor, "weight"), size);
}

Normalizer Builder::normalizer(std::string_view tensor, int size) {
  const bool rms = norm_kind == Normalizer::Kind::rms;
  return {norm_kind,
          keys.positive(rms ? "attention.layer_norm_rms_epsilon" : "attention.layer_norm_epsilon",
                        default_epsilon),
          tensors_.numbers(full_name(tensor, "weight"), size),
          tensors_.optional_numbers(full_name(tensor, "bias"), size)};
}

RotationId Builder::add(Rotation rotation) {
  program.rotations.push_back(std::move(rotation));
  return static_cast<RotationId>(program.rotations.size()) - 1;
}

ValueId Builder::narrow(ValueId value, RowSet rows) {
  if (program.values[value].rows == rows) return value;
  const ValueId out = program.add_value(width_of(value), rows);
  emit("gather", Gather{value, out});
  return out;
}

ValueId Builder::norm(std::string_view tensor, ValueId in, std::optional<ValueId> residual) {
  if (residual) residual = narrow(*residual, program.values[in].rows);
  const ValueId out = value_like(in, width_of(in));
  emit(tensor, Norm{in, normalizer(tensor, width_of(in)), residual, out});
  return out;
}

ValueId Builder::apply(std::string_view name, Affine affine, ValueId in, const Then& then) {
  Linear op{in, {}, then.inner_scale, then.activation, then.scale};
  if (then.residual) op.residual = narrow(*then.residual, program.values[in].rows);
  const ValueId out = value_like(in, program.weights[affine.weight].rows);
  op.parts.push_back({std::move(affine), out});
  emit(name, std::move(op));
  return out;
}

ValueId Builder::linear(std::string_view tensor, ValueId in, int rows, const Then& then) {
  return apply(tensor, affine(tensor, rows, width_of(in)), in, then);
}

}  // namespace suri::models
