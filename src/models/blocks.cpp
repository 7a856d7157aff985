#include "models/blocks.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "models/labels.h"

namespace suri::models {
namespace {

StateId state_for(Builder& model, const Heads& heads, int window) {
  Program& program = model.program;
  State state{heads.keys, heads.size, heads.size, program.group_for({.window = window})};
  if (model.network.causal) {
    state.key_type = model.options.key_type;
    state.value_type = model.options.value_type;
  }
  const bool reusable = !model.network.causal && !program.states.empty() &&
                        program.states.back().heads == state.heads &&
                        program.states.back().key_size == state.key_size;
  if (!reusable) program.states.push_back(state);
  return static_cast<StateId>(program.states.size()) - 1;
}

ValueId dense_feed_forward(Builder& model, std::string_view suffix, ValueId in, int hidden,
                           const FeedForwardOptions& options, const Then& then) {
  const auto name = [&](std::string_view part) { return format("ffn_{}{}", part, suffix); };
  const int width = model.width;
  if (!options.gated) {
    const ValueId inner = model.linear(name("up"), in, hidden, {.activation = options.activation});
    return model.linear(name("down"), inner, width, then);
  }
  const std::vector<Affine> halves =
      model.has(name("gate")) ? std::vector{model.affine(name("gate"), hidden, width),
                                            model.affine(name("up"), hidden, width)}
                              : model.split_affine(name("up"), std::array{hidden, hidden}, width);
  const GatedLinear gated{in, halves[0], halves[1], options.activation,
                          model.value_like(in, hidden)};
  model.emit(name("gate_up"), gated);
  return model.linear(name("down"), gated.out, width, then);
}

ValueId experts(Builder& model, ValueId in, Activation activation, const Then& then) {
  const Keys& keys = model.keys;
  const int count = keys.size("expert_count");
  const int used = keys.size("expert_used_count");
  if (used > count) {
    fail("the key {} is {}, more than the {} experts", keys.name("expert_used_count"), used, count);
  }
  if (model.has("ffn_up.0")) {
    fail("the file has a tensor for each expert, an early layout; download or convert it again");
  }
  std::optional<ValueId> residual = then.residual;
  if (model.has("ffn_up_shexp")) {  // an expert that every row uses
    residual = dense_feed_forward(
        model, "_shexp", in, keys.size("expert_shared_feed_forward_length"), {activation}, then);
  }
  // The second key is Ollama's.
  const bool normalizes = keys.flag("expert_weights_norm", keys.flag("norm_top_k_prob", true));
  const Route route{model.linear("ffn_gate_inp", in, count), normalizes, model.value_like(in, used),
                    model.value_like(in, used)};
  const WeightId gate = model.weight("ffn_gate_exps", count, Tensors::kAny, model.width);
  const int hidden = model.program.weights[gate].rows;
  const Experts mix{in,
                    route.experts,
                    route.shares,
                    gate,
                    model.weight("ffn_up_exps", count, hidden, model.width),
                    model.weight("ffn_down_exps", count, model.width, hidden),
                    activation,
                    then.scale,
                    residual,
                    model.value_like(in, model.width)};
  model.emit("route", route);
  model.emit("experts", mix);
  return mix.out;
}

}  // namespace

Heads read_heads(const Builder& model) {
  const Keys& keys = model.keys;
  const int layer = std::max(model.layer(), 0);
  Heads heads;
  heads.queries = keys.layer_size("attention.head_count", layer);
  heads.keys = keys.layer_size("attention.head_count_kv", layer, heads.queries);
  heads.size = keys.size("attention.key_length", model.width / heads.queries);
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

int read_window(const Builder& model, int default_window, int default_period) {
  constexpr std::string_view kPattern = "attention.sliding_window_pattern";
  const int size = model.keys.count("attention.sliding_window", default_window);
  if (const auto listed = model.keys.layer_entry(kPattern, model.layer()))
    return *listed != 0 ? size : 0;
  const int period = model.keys.count(kPattern, default_period);
  return period == 0 || (model.layer() + 1) % period != 0 ? size : 0;
}

ValueId embed(Builder& model, float scale, bool learned_positions) {
  const auto rows_of = [&](WeightId id) { return model.program.weights[id].rows; };
  const auto table = [&](const char* name) {
    return model.weight(name, 1, Tensors::kAny, model.width);
  };
  Network& network = model.network;
  Embed op{.tokens = table("token_embd"), .scale = scale};
  network.vocabulary = rows_of(op.tokens);
  if (learned_positions) {
    op.positions = table("position_embd");
    network.context = std::min(network.context, rows_of(*op.positions));
    network.has_learned_positions = true;
  }
  if (!network.causal && model.has("token_types")) {
    op.types = table("token_types");
    network.token_types = rows_of(*op.types);
  }
  const ValueId out = op.out = model.program.add_value(model.width, RowSet::tokens);
  model.emit("token_embd", op);
  return out;
}

ValueId attention(Builder& model, ValueId in, const AttentionOptions& options, const Then& then) {
  const Heads sizes = read_heads(model);
  const std::array rows = {sizes.queries * sizes.size, sizes.keys * sizes.size,
                           sizes.keys * sizes.size};
  std::vector<Affine> affines = model.has("attn_qkv")
                                    ? model.split_affine("attn_qkv", rows, model.width)
                                    : std::vector{model.affine("attn_q", rows[0], model.width),
                                                  model.affine("attn_k", rows[1], model.width),
                                                  model.affine("attn_v", rows[2], model.width)};
  // These are for a cache of eight-bit floats, which suri does not have.
  model.skip("attn_k", "k_scale");
  model.skip("attn_v", "v_scale");
  Linear projection{.in = in};
  for (size_t i = 0; i < rows.size(); ++i) {
    projection.parts.push_back({std::move(affines[i]), model.value_like(in, rows.at(i))});
  }

  // A window that the context never fills changes nothing, and one group is simpler than two.
  const int context = model.options.context > 0 ? model.options.context : model.network.context;
  const int window = options.window < context ? options.window : 0;
  if (window > 0 && !model.network.causal)
    fail("an encoder with a sliding window is not supported");
  RopeStore store{.queries = projection.parts[0].out,
                  .keys = projection.parts[1].out,
                  .values = projection.parts[2].out,
                  .rotation = options.rotation,
                  .state = state_for(model, sizes, window),
                  .out = model.value_like(in, rows[0])};
  if (options.rotation &&
      2 * std::ssize(model.program.rotations[*options.rotation].frequencies) > sizes.size) {
    fail("layer {} has heads of {} channels, too few for the rotation", model.layer(), sizes.size);
  }
  if (options.head_norms && model.has("attn_q_norm")) {
    store.query_norm = model.normalizer("attn_q_norm", sizes.size);
    store.key_norm = model.normalizer("attn_k_norm", sizes.size);
  }
  const float scale =
      options.scale > 0
          ? options.scale
          : model.keys.positive("attention.scale", 1 / std::sqrt(static_cast<float>(sizes.size)));
  const Attention mix{.queries = store.out,
                      .state = store.state,
                      .scale = scale,
                      .soft_cap = options.soft_cap,
                      .causal = model.network.causal,
                      .window = window,
                      .out = model.value_like(in, rows[0])};
  model.emit("attn_qkv", std::move(projection));
  model.emit("rope_store", std::move(store));
  model.emit("attention", mix);
  const bool is_last = model.layer() + 1 == model.layers;
  return model.linear("attn_output", is_last ? model.narrow(mix.out, RowSet::kept) : mix.out,
                      model.width, then);
}

ValueId feed_forward(Builder& model, ValueId in, const FeedForwardOptions& options,
                     const Then& then) {
  if (options.gated && model.has("ffn_gate_inp"))
    return experts(model, in, options.activation, then);
  const int hidden = model.keys.layer_size("feed_forward_length", model.layer());
  return dense_feed_forward(model, "", in, hidden, options, then);
}

void predict_tokens(Builder& model, ValueId hidden, const Then& then) {
  model.program.hidden = hidden;
  if (!model.network.causal) {  // it cannot generate
    for (const char* suffix : {"weight", "bias", "scale", "input_scale"})
      model.skip("output", suffix);
    return;
  }
  const WeightId table = std::get<Embed>(model.program.instructions.front().operation).tokens;
  Affine output = model.has("output")
                      ? model.affine("output", model.network.vocabulary, model.width)
                      : Affine{table};
  model.program.logits =
      model.apply("output", std::move(output), model.narrow(hidden, RowSet::scored), then);
  model.network.head = Network::Head::next_token;
}

void classify(Builder& model, ValueId hidden) {
  model.program.hidden = hidden;
  if (!model.has("cls.output")) return;
  ValueId x = model.narrow(hidden, RowSet::scored);
  if (model.has("cls")) x = model.linear("cls", x, model.width, {.activation = Activation::tanh});
  const ValueId logits = model.linear("cls.output", x, Tensors::kAny);
  model.program.logits = logits;
  model.network.relevant_class =
      find_relevant_class(model.metadata, model.keys, model.width_of(logits));
  model.network.head = Network::Head::classes;
}

}  // namespace suri::models
