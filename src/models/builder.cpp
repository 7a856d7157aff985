#include "models/builder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "formats/own_keys.h"
#include "models/labels.h"
#include "models/unread_keys.h"

namespace suri::models {

Builder::Builder(const Gguf& file, std::string_view architecture, const NetworkOptions& options)
    : keys(file.metadata, architecture),
      options(options),
      width(keys.size("embedding_length")),
      layers(keys.size("block_count")),
      metadata_(file.metadata),
      tensors_(file) {
  network_.context = keys.size("context_length");
  if (!keys.flag("attention.causal", true)) make_encoder();
}

void Builder::use_layer_norms() { norm_kind_ = Normalizer::Kind::layer; }

void Builder::make_encoder() {
  if (keys.flag("attention.causal", false)) {
    fail("the key {} is true, but this architecture attends both ways",
         keys.name("attention.causal"));
  }
  network_.causal = false;
  network_.pooling = Pooling::mean;
}

Network Builder::finish() {
  tensors_.review_leftovers();
  if (const int out = keys.count("embedding_length_out"); out != 0 && out != width) {
    fail("the key {} asks for a projection after pooling, which is not supported",
         keys.name("embedding_length_out"));
  }
  read_pooling();
  read_context_limits();
  network_.prompts = EmbeddingPrompts(metadata_);
  review_unread_keys(metadata_, keys);
  return std::move(network_);
}

void Builder::read_pooling() {
  // A file that says "none" only lacks the information: its vectors are asked for pooled all the
  // same.
  constexpr std::array kPoolings = {Pooling::mean, Pooling::cls, Pooling::last, Pooling::cls};
  const size_t pooling = keys.count("pooling_type");
  if (pooling > kPoolings.size())
    fail("the key {} is {}, which is unknown", keys.name("pooling_type"), pooling);
  if (pooling > 0) network_.pooling = kPoolings.at(pooling - 1);
  // In a decoder the first token sees nothing else; its rerankers read the last.
  if (network_.causal && pooling == kPoolings.size()) network_.pooling = Pooling::last;
}

void Builder::read_context_limits() {
  const int64_t usual = metadata_.integer(own_key::kDefaultContext).value_or(network_.context);
  if (usual < 1) fail("the key {} is {}, but should be above 0", own_key::kDefaultContext, usual);
  network_.default_context = static_cast<int>(std::min<int64_t>(usual, network_.context));
  const bool is_rescaled =
      options.rope_base > 0 || options.rope_scale > 0 || !options.rope_scaling.empty();
  network_.has_fixed_context =
      network_.has_learned_positions ||
      (metadata_.flag(own_key::kFixedContext).value_or(false) && !is_rescaled);
}

std::string Builder::full_name(std::string_view tensor, std::string_view suffix) const {
  return layer_ < 0 ? format("{}.{}", tensor, suffix)
                    : format("blk.{}.{}.{}", layer_, tensor, suffix);
}

void Builder::emit(std::string_view name, Operation operation) {
  network_.program.instructions.push_back({std::move(operation), std::string(name), layer_});
}

ValueId Builder::value_like(ValueId other, int channels) {
  return network_.program.add_value(channels, network_.program.values[other].rows);
}

WeightId Builder::weight(std::string_view tensor, int count, int rows, int columns) {
  std::vector<Weight>& weights = network_.program.weights;
  weights.push_back(tensors_.weight(full_name(tensor, "weight"), count, rows, columns));
  weights.back().scales = tensors_.matrix_scales(full_name(tensor, "scale"), count);
  // It is for engines that round the product's input to the weight's own narrow floats.
  tensors_.skip(full_name(tensor, "input_scale"));
  return static_cast<WeightId>(weights.size()) - 1;
}

Affine Builder::affine(std::string_view tensor, int rows, int columns) {
  const WeightId id = weight(tensor, 1, rows, columns);
  return {id,
          tensors_.optional_numbers(full_name(tensor, "bias"), network_.program.weights[id].rows)};
}

std::vector<Affine> Builder::split_affine(std::string_view tensor, std::span<const int> rows,
                                          int columns) {
  std::vector<Weight>& weights = network_.program.weights;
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
  const bool rms = norm_kind_ == Normalizer::Kind::rms;
  return {norm_kind_,
          keys.positive(rms ? "attention.layer_norm_rms_epsilon" : "attention.layer_norm_epsilon",
                        default_epsilon),
          tensors_.numbers(full_name(tensor, "weight"), size),
          tensors_.optional_numbers(full_name(tensor, "bias"), size)};
}

Heads Builder::heads() const {
  const int layer = std::max(layer_, 0);
  Heads heads;
  heads.queries = keys.layer_size("attention.head_count", layer);
  heads.keys = keys.layer_size("attention.head_count_kv", layer, heads.queries);
  heads.size = keys.size("attention.key_length", width / heads.queries);
  if (heads.queries % heads.keys != 0) {
    fail("the key {} is {}, which does not divide the {} query heads",
         keys.name("attention.head_count_kv"), heads.keys, heads.queries);
  }
  if (heads.size == 0 || int64_t{heads.size} * heads.queries > Keys::kLargestSize) {
    fail("the key {} is {}, which does not go with heads of {} channels",
         keys.name("attention.head_count"), heads.queries, heads.size);
  }
  if (keys.size("attention.value_length", heads.size) != heads.size) {
    fail("the key {} differs from the keys' length, which is not supported",
         keys.name("attention.value_length"));
  }
  return heads;
}

int Builder::window(int layer, int default_window, int default_period) const {
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  const int size = keys.count("attention.sliding_window", default_window);
  if (const auto listed = keys.layer_entry(kPattern, layer)) return *listed != 0 ? size : 0;
  const int period = keys.count(kPattern, default_period);
  return period == 0 || (layer + 1) % period != 0 ? size : 0;
}

RotationId Builder::add(Rotation rotation) {
  network_.program.rotations.push_back(std::move(rotation));
  return static_cast<RotationId>(network_.program.rotations.size()) - 1;
}

ValueId Builder::embed(float scale, bool learned_positions) {
  const auto rows_of = [&](WeightId id) { return network_.program.weights[id].rows; };
  token_table_ = weight("token_embd", 1, Tensors::kAny, width);
  network_.vocabulary = rows_of(token_table_);
  Embed op{.tokens = token_table_, .scale = scale};
  if (learned_positions) {
    op.positions = weight("position_embd", 1, Tensors::kAny, width);
    network_.context = std::min(network_.context, rows_of(*op.positions));
    network_.has_learned_positions = true;
  }
  if (!network_.causal && has("token_types")) {
    op.types = weight("token_types", 1, Tensors::kAny, width);
    network_.token_types = rows_of(*op.types);
  }
  const ValueId out = op.out = network_.program.add_value(width, RowSet::tokens);
  emit("token_embd", op);
  return out;
}

ValueId Builder::narrow(ValueId value, RowSet rows) {
  if (network_.program.values[value].rows == rows) return value;
  const ValueId out = network_.program.add_value(width_of(value), rows);
  emit("gather", Gather{value, out});
  return out;
}

ValueId Builder::norm(std::string_view tensor, ValueId in, std::optional<ValueId> residual) {
  if (residual) residual = narrow(*residual, network_.program.values[in].rows);
  const ValueId out = value_like(in, width_of(in));
  emit(tensor, Norm{in, normalizer(tensor, width_of(in)), residual, out});
  return out;
}

ValueId Builder::apply(std::string_view name, Affine affine, ValueId in, const Then& then) {
  Linear op{in, {}, then.inner_scale, then.activation, then.scale};
  if (then.residual) op.residual = narrow(*then.residual, network_.program.values[in].rows);
  const ValueId out = value_like(in, network_.program.weights[affine.weight].rows);
  op.parts.push_back({std::move(affine), out});
  emit(name, std::move(op));
  return out;
}

ValueId Builder::linear(std::string_view tensor, ValueId in, int rows, const Then& then) {
  return apply(tensor, affine(tensor, rows, width_of(in)), in, then);
}

StateId Builder::state_for(const Heads& heads, int window) {
  Program& program = network_.program;
  State state{heads.keys, heads.size, heads.size, program.group_for({.window = window})};
  if (network_.causal) {
    state.key_type = options.key_type;
    state.value_type = options.value_type;
  }
  const bool reusable = !network_.causal && !program.states.empty() &&
                        program.states.back().heads == state.heads &&
                        program.states.back().key_size == state.key_size;
  if (!reusable) program.states.push_back(state);
  return static_cast<StateId>(program.states.size()) - 1;
}

ValueId Builder::attention(ValueId in, const AttentionOptions& attention, Then then) {
  const Heads sizes = heads();
  const std::array rows = {sizes.queries * sizes.size, sizes.keys * sizes.size,
                           sizes.keys * sizes.size};
  std::vector<Affine> affines = has("attn_qkv") ? split_affine("attn_qkv", rows, width)
                                                : std::vector{affine("attn_q", rows[0], width),
                                                              affine("attn_k", rows[1], width),
                                                              affine("attn_v", rows[2], width)};
  // These are for a cache of eight-bit floats, which suri does not have.
  tensors_.skip(full_name("attn_k", "k_scale"));
  tensors_.skip(full_name("attn_v", "v_scale"));
  Linear projection{.in = in};
  for (size_t i = 0; i < rows.size(); ++i) {
    projection.parts.push_back({std::move(affines[i]), value_like(in, rows.at(i))});
  }

  // A window that the context never fills changes nothing, and one pool is simpler than two.
  const int context = options.context > 0 ? options.context : network_.context;
  const int window = attention.window < context ? attention.window : 0;
  if (window > 0 && !network_.causal) fail("an encoder with a sliding window is not supported");
  RopeStore store{.queries = projection.parts[0].out,
                  .keys = projection.parts[1].out,
                  .values = projection.parts[2].out,
                  .rotation = attention.rotation,
                  .state = state_for(sizes, window),
                  .out = value_like(in, rows[0])};
  if (attention.rotation &&
      2 * std::ssize(network_.program.rotations[*attention.rotation].frequencies) > sizes.size) {
    fail("layer {} has heads of {} channels, too few for the rotation", layer_, sizes.size);
  }
  if (attention.head_norms && has("attn_q_norm")) {
    store.query_norm = normalizer("attn_q_norm", sizes.size);
    store.key_norm = normalizer("attn_k_norm", sizes.size);
  }
  const float scale =
      attention.scale > 0
          ? attention.scale
          : keys.positive("attention.scale", 1 / std::sqrt(static_cast<float>(sizes.size)));
  const Attention mix{.queries = store.out,
                      .state = store.state,
                      .scale = scale,
                      .soft_cap = attention.soft_cap,
                      .causal = network_.causal,
                      .window = window,
                      .out = value_like(in, rows[0])};
  emit("attn_qkv", std::move(projection));
  emit("rope_store", std::move(store));
  emit("attention", mix);
  return linear("attn_output", layer_ + 1 == layers ? narrow(mix.out, RowSet::kept) : mix.out,
                width, then);
}

ValueId Builder::feed_forward(ValueId in, Activation activation, const Then& then) {
  if (has("ffn_gate_inp")) return experts(in, activation, then);
  return dense_feed_forward("", in, keys.layer_size("feed_forward_length", layer_), activation,
                            then);
}

ValueId Builder::dense_feed_forward(std::string_view suffix, ValueId in, int hidden,
                                    Activation activation, const Then& then) {
  const auto name = [&](std::string_view part) { return format("ffn_{}{}", part, suffix); };
  std::vector<Affine> gate_and_up;
  if (has(name("gate"))) {
    gate_and_up = {affine(name("gate"), hidden, width), affine(name("up"), hidden, width)};
  } else if (norm_kind_ == Normalizer::Kind::rms) {  // every such architecture is gated
    gate_and_up = split_affine(name("up"), std::array{hidden, hidden}, width);
  }
  ValueId inner = 0;
  if (gate_and_up.empty()) {
    inner = linear(name("up"), in, hidden, {.activation = activation});
  } else {
    inner = value_like(in, hidden);
    emit(name("gate_up"), GatedLinear{in, gate_and_up[0], gate_and_up[1], activation, inner});
  }
  return linear(name("down"), inner, width, then);
}

ValueId Builder::experts(ValueId in, Activation activation, const Then& then) {
  const int count = keys.size("expert_count");
  const int used = keys.size("expert_used_count");
  if (used > count) {
    fail("the key {} is {}, more than the {} experts", keys.name("expert_used_count"), used, count);
  }
  if (has("ffn_up.0")) {
    fail("the file has a tensor for each expert, an early layout; download or convert it again");
  }
  std::optional<ValueId> residual = then.residual;
  if (has("ffn_up_shexp")) {  // an expert that every row uses
    residual = dense_feed_forward("_shexp", in, keys.size("expert_shared_feed_forward_length"),
                                  activation, then);
  }
  // The second key is Ollama's.
  const bool normalizes = keys.flag("expert_weights_norm", keys.flag("norm_top_k_prob", true));
  const Route route{linear("ffn_gate_inp", in, count), normalizes, value_like(in, used),
                    value_like(in, used)};
  const WeightId gate = weight("ffn_gate_exps", count, Tensors::kAny, width);
  const int hidden = network_.program.weights[gate].rows;
  const Experts mix{in,
                    route.experts,
                    route.shares,
                    gate,
                    weight("ffn_up_exps", count, hidden, width),
                    weight("ffn_down_exps", count, width, hidden),
                    activation,
                    then.scale,
                    residual,
                    value_like(in, width)};
  emit("route", route);
  emit("experts", mix);
  return mix.out;
}

void Builder::predict_tokens(ValueId hidden, const Then& then) {
  network_.program.hidden = hidden;
  if (!network_.causal) {  // it cannot generate
    for (const char* suffix : {"weight", "bias", "scale", "input_scale"})
      tensors_.skip(full_name("output", suffix));
    return;
  }
  Affine output =
      has("output") ? affine("output", network_.vocabulary, width) : Affine{token_table_};
  network_.program.logits =
      apply("output", std::move(output), narrow(hidden, RowSet::scored), then);
  network_.head = Network::Head::next_token;
}

void Builder::classify(ValueId hidden) {
  network_.program.hidden = hidden;
  if (!has("cls.output")) return;
  ValueId x = narrow(hidden, RowSet::scored);
  if (has("cls")) x = linear("cls", x, width, {.activation = Activation::tanh});
  const ValueId logits = linear("cls.output", x, Tensors::kAny);
  network_.program.logits = logits;
  network_.relevant_class = find_relevant_class(metadata_, keys, width_of(logits));
  network_.head = Network::Head::classes;
}

}  // namespace suri::models
