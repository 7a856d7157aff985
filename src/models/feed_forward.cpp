// The feed-forward blocks: dense, and mixtures of experts.

#include <array>

#include "base/error.h"
#include "models/blocks.h"

namespace suri::models {
namespace {

/// `hidden` may be `Tensors::kAny`, unless the gate is fused.
ValueId dense_block(Builder& model, std::string_view suffix, ValueId in, int hidden,
                    const FeedForwardOptions& options, const Then& then) {
  const auto name = [&](std::string_view part) { return format("ffn_{}{}", part, suffix); };
  const int width = model.width;
  if (!options.gated) {
    const ValueId inner = model.linear(name("up"), in, hidden, {.activation = options.activation});
    return model.linear(name("down"), inner, width, then);
  }
  GatedLinear gated{.in = in, .activation = options.activation};
  if (hidden == Tensors::kAny || model.has(name("gate"))) {
    gated.gate = model.affine(name("gate"), hidden, width);
    hidden = model.program.weights[gated.gate.weight].rows;
    gated.up = model.affine(name("up"), hidden, width);
  } else {
    const std::vector<Affine> halves =
        model.split_affine(name("up"), std::array{hidden, hidden}, width);
    gated.gate = halves[0];
    gated.up = halves[1];
  }
  gated.out = model.value_like(in, hidden);
  model.emit(name("gate_up"), gated);
  return model.linear(name("down"), gated.out, width, then);
}

Route route_by(Builder& model, ValueId scores, const Routing& routing) {
  const Keys& keys = model.keys;
  const int count = model.width_of(scores);
  const int used = keys.layer_size("expert_used_count", model.layer());
  // The second key is Ollama's.
  const bool normalizes =
      keys.flag("expert_weights_norm", keys.flag("norm_top_k_prob", routing.renormalize));
  Route route{scores, normalizes, model.value_like(scores, used), model.value_like(scores, used)};
  if (routing.is_adjustable) {
    const int function = keys.count("expert_gating_func");
    if (function > 2)
      fail("the key {} is {}, which is unknown", keys.name("expert_gating_func"), function);
    route.sigmoid = function == 0 ? routing.sigmoid : function == 2;
    if (model.has("exp_probs_b", "bias")) route.bias = model.numbers("exp_probs_b", "bias", count);
    route.groups = std::max(1, keys.count("expert_group_count"));
    route.used_groups =
        std::min(route.groups, std::max(1, keys.count("expert_group_used_count", route.groups)));
    if (route.used_groups == route.groups) route.groups = route.used_groups = 1;
    if (route.groups > 1 && (count % route.groups != 0 || count < 2 * route.groups)) {
      fail("the key {} is {}, which does not divide the {} experts into groups of two or more",
           keys.name("expert_group_count"), route.groups, count);
    }
  }
  if (const int open = count / route.groups * route.used_groups; used > open) {
    fail("the key {} is {}, more than the {} experts", keys.name("expert_used_count"), used, open);
  }
  return route;
}

/// The weights and biases of the routed experts.
Experts expert_weights(Builder& model, int count, int width, bool gated) {
  Experts op;
  const auto rows_of = [&](WeightId id) { return model.program.weights[id].rows; };
  if (gated && model.has("ffn_gate_up_exps")) {
    const WeightId both = model.weight("ffn_gate_up_exps", count, Tensors::kAny, width);
    if (rows_of(both) % 2 != 0)
      fail("layer {}'s ffn_gate_up_exps has an odd number of rows", model.layer());
    const int hidden = rows_of(both) / 2;
    op.gate = model.pick_rows(both, std::array{RowRuns{0, hidden}});
    op.up = model.pick_rows(both, std::array{RowRuns{hidden, hidden}});
  } else {
    if (gated) op.gate = model.weight("ffn_gate_exps", count, Tensors::kAny, width);
    op.up = model.weight("ffn_up_exps", count, op.gate ? rows_of(*op.gate) : Tensors::kAny, width);
  }
  op.down = model.weight("ffn_down_exps", count, width, rows_of(op.up));
  const auto biases = [&](const char* tensor, int64_t rows) {
    return model.has(tensor, "bias") ? model.numbers(tensor, "bias", count * rows)
                                     : std::vector<float>();
  };
  if (gated) op.gate_bias = biases("ffn_gate_exps", rows_of(op.up));
  op.up_bias = biases("ffn_up_exps", rows_of(op.up));
  op.down_bias = biases("ffn_down_exps", width);
  return op;
}

/// The routed experts, and around them whatever the layer has of a shared expert and a latent
/// space.
ValueId mixture(Builder& model, ValueId in, const FeedForwardOptions& options, Then then) {
  if (model.has("ffn_up.0")) {
    fail("the file has a tensor for each expert, an early layout; download or convert it again");
  }
  std::vector routers = {
      model.affine("ffn_gate_inp", model.keys.size("expert_count"), model.width)};
  const bool gates_shared = model.has("ffn_gate_inp_shexp");
  if (gates_shared) routers.push_back(model.affine("ffn_gate_inp_shexp", 1, model.width));
  const std::vector<ValueId> scores = model.project("ffn_gate_inp", in, std::move(routers));

  if (gates_shared) {
    const ValueId shared =
        dense_block(model, "_shexp", in, Tensors::kAny, options, {.scale = then.scale});
    then.residual = model.apply("ffn_gate_inp_shexp",
                                Gate{shared, scores[1], 0, Activation::sigmoid, then.residual});
  } else if (model.has("ffn_up_shexp")) {
    then.residual = dense_block(model, "_shexp", in, Tensors::kAny, options, then);
  }
  if (!model.has("ffn_latent_down")) return experts(model, in, scores[0], options, then);
  const ValueId latent = model.linear("ffn_latent_down", in, Tensors::kAny);
  return model.linear("ffn_latent_up", experts(model, latent, scores[0], options, {}), model.width,
                      then);
}

}  // namespace

ValueId experts(Builder& model, ValueId in, ValueId scores, const FeedForwardOptions& options,
                const Then& then) {
  const Route route = route_by(model, scores, options.routing);
  Experts op = expert_weights(model, model.width_of(scores), model.width_of(in), options.gated);
  op.in = in;
  op.experts = route.experts;
  op.shares = route.shares;
  op.activation = options.activation;
  op.scale = then.scale *
             (options.routing.is_adjustable ? model.keys.positive("expert_weights_scale", 1) : 1);
  if (then.residual) op.residual = model.narrow(*then.residual, model.program.values[in].rows);
  const ValueId out = op.out = model.value_like(in, model.width_of(in));
  model.emit("route", route);
  model.emit("experts", std::move(op));
  return out;
}

ValueId dense_feed_forward(Builder& model, ValueId in, const FeedForwardOptions& options,
                           const Then& then) {
  const int hidden = options.ignores_size_key
                         ? Tensors::kAny
                         : model.keys.layer_size("feed_forward_length", model.layer());
  return dense_block(model, "", in, hidden, options, then);
}

ValueId feed_forward(Builder& model, ValueId in, const FeedForwardOptions& options,
                     const Then& then) {
  const bool is_mixture =
      (options.gated || options.routing.is_adjustable) && model.has("ffn_gate_inp");
  return is_mixture ? mixture(model, in, options, then)
                    : dense_feed_forward(model, in, options, then);
}

}  // namespace suri::models
