// The recurrent blocks.

#include <array>

#include "base/error.h"
#include "models/blocks.h"

namespace suri::models {
namespace {

/// The "ssm." keys, which the delta rule and Mamba both use.
struct ScanSizes {
  explicit ScanSizes(const Keys& keys)
      : heads(keys.size("ssm.time_step_rank")),
        key_heads(keys.size("ssm.group_count")),
        key_size(keys.size("ssm.state_size")),
        inner(keys.size("ssm.inner_size")) {
    if (inner % heads != 0 || heads % key_heads != 0) {
      fail("the key {} is {}, which should divide {} and be a multiple of {}",
           keys.name("ssm.time_step_rank"), heads, inner, key_heads);
    }
    if (int64_t{key_size} * inner > Keys::kLargestSize) {
      fail("the key {} is {}, which makes too large a state", keys.name("ssm.state_size"),
           key_size);
    }
  }

  int value_size() const { return inner / heads; }
  int key_width() const { return key_heads * key_size; }
  /// Of the queries, keys and values together.
  int convolved() const { return 2 * key_width() + inner; }

  int heads, key_heads, key_size, inner;
};

StateId recurrent_state(Builder& model, State sizes) {
  if (!model.network.causal) fail("a model with recurrent layers cannot attend both ways");
  sizes.group = model.program.group_for({.kind = StateGroup::Kind::recurrent});
  return model.add(sizes);
}

/// Emits `op`, after giving it a state and an output.
ValueId emit_convolution(Builder& model, std::string_view name, Convolution op) {
  const int width = model.width_of(op.in);
  op.state = recurrent_state(model, {1, static_cast<int>(op.taps.size() / width) - 1, width});
  const ValueId out = op.out = model.value_like(op.in, width);
  model.emit(name, std::move(op));
  return out;
}

/// Convolves `op.in`, and fills in all of `op` that the two rules share.
ValueId convolve_and_scan(Builder& model, const ScanSizes& sizes, Scan op) {
  op.in = convolve(model, "ssm_conv1d", "ssm.conv_kernel", op.in, Activation::silu);
  op.step_bias = model.numbers("ssm_dt", "bias", sizes.heads);
  op.rates = model.numbers("ssm_a", "", sizes.heads);
  op.key_heads = sizes.key_heads;
  op.state = recurrent_state(model, {sizes.heads, sizes.key_size, sizes.value_size()});
  op.out = model.value_like(op.in, sizes.inner);
  model.emit("ssm_scan", op);
  return narrow_if_last(model, op.out);
}

/// The queries, keys and values; the output gate; the strengths; and the steps. Files fuse these in
/// several ways. Qwen3-Next's go key head by key head.
std::vector<Affine> delta_inputs(Builder& model, const ScanSizes& sizes) {
  const int width = model.width;
  const int sharing = sizes.heads / sizes.key_heads;
  std::vector<Affine> affines;
  if (model.has("attn_qkv_gate")) {
    affines =
        model.split_affine("attn_qkv_gate", std::array{sizes.convolved(), sizes.inner}, width);
  } else if (model.has("ssm_in")) {
    const Affine whole = model.affine("ssm_in", sizes.convolved() + sizes.inner, width);
    const int key = sizes.key_size;
    const int values = sharing * sizes.value_size();
    const int period = 2 * (key + values);
    affines = {model.pick_rows(whole, std::array{RowRuns{0, key, period}, RowRuns{key, key, period},
                                                 RowRuns{2 * key, values, period}}),
               model.pick_rows(whole, {2 * key + values, values, period})};
  } else {
    affines = {model.affine("attn_qkv", sizes.convolved(), width),
               model.affine("attn_gate", sizes.inner, width)};
  }

  if (model.has("ssm_beta")) {
    for (const char* tensor : {"ssm_beta", "ssm_alpha"})
      affines.push_back(model.affine(tensor, sizes.heads, width));
    return affines;
  }
  const int run = model.has("ssm_ba") ? sharing : sizes.heads;
  const Affine both =
      model.affine(model.either("ssm_beta_alpha", "ssm_ba"), 2 * sizes.heads, width);
  for (const int first : {0, run}) affines.push_back(model.pick_rows(both, {first, run, 2 * run}));
  return affines;
}

}  // namespace

ValueId convolve(Builder& model, std::string_view tensor, std::string_view taps_key, ValueId in,
                 Activation activation, int dilation) {
  const size_t taps = model.keys.size(taps_key);
  const size_t most = (Convolution::kMostTaps - 1) / dilation + 1;
  if (taps < 2 || taps > most) {
    fail("the key {} is {}, but should be from 2 to {}", model.keys.name(taps_key), taps, most);
  }
  const int width = model.width_of(in);
  const std::vector<float> by_channel =
      model.numbers(tensor, "weight", static_cast<int64_t>(taps) * width);
  // The positions that are passed over get taps of zero.
  Convolution op{.in = in,
                 .taps = std::vector<float>(((taps - 1) * dilation + 1) * width),
                 .activation = activation};
  for (size_t i = 0; i < by_channel.size(); ++i)
    op.taps[i % taps * dilation * width + i / taps] = by_channel[i];
  if (model.has(tensor, "bias")) op.bias = model.numbers(tensor, "bias", width);
  return emit_convolution(model, tensor, std::move(op));
}

ValueId moving_mean(Builder& model, std::string_view name, ValueId in, int rows) {
  const size_t count = static_cast<size_t>(rows) * model.width_of(in);
  return emit_convolution(model, name, {in, std::vector(count, 1 / static_cast<float>(rows))});
}

ValueId delta_rule(Builder& model, ValueId in, bool take_turns, const Then& then, Activation gate) {
  constexpr float kLengthEpsilon = 1e-6F;  // transformers' own, whatever the norms have
  const ScanSizes sizes(model.keys);
  const std::vector<ValueId> parts = model.project("ssm_in", in, delta_inputs(model, sizes));
  Normalizer norm = model.normalizer("ssm_norm", sizes.value_size());
  const ValueId scanned = convolve_and_scan(model, sizes,
                                            {.rule = Scan::Rule::delta,
                                             .in = parts[0],
                                             .steps = parts[3],
                                             .strengths = parts[2],
                                             .take_turns = take_turns,
                                             .epsilon = kLengthEpsilon});
  const ValueId normed = model.apply(
      "ssm_norm",
      Norm{.in = scanned, .normalizer = repeated(norm, sizes.heads), .groups = sizes.heads});
  return model.linear("ssm_out", model.apply("ssm_gate", Gate{normed, parts[1], 0, gate}),
                      model.width, then);
}

ValueId mamba2(Builder& model, ValueId in, const Then& then) {
  const ScanSizes sizes(model.keys);
  const std::vector<ValueId> parts = model.project(
      "ssm_in", in,
      model.split_affine("ssm_in", std::array{sizes.inner, sizes.convolved(), sizes.heads},
                         model.width));
  const ValueId scanned = convolve_and_scan(model, sizes,
                                            {.rule = Scan::Rule::mamba,
                                             .in = parts[1],
                                             .steps = parts[2],
                                             .skips = model.numbers("ssm_d", "", sizes.heads)});
  Norm norm{.in = model.apply("ssm_gate", Gate{scanned, parts[0], 0, Activation::silu}),
            .normalizer = model.plain_normalizer(0),
            .groups = sizes.key_heads};
  norm.normalizer.gain = model.numbers("ssm_norm", "weight", sizes.inner);
  norm.normalizer.epsilon = model.keys.positive("ssm.norm_epsilon", norm.normalizer.epsilon);
  return model.linear("ssm_out", model.apply("ssm_norm", std::move(norm)), model.width, then);
}

ValueId short_convolution(Builder& model, ValueId in, const Then& then) {
  const int width = model.width;
  const std::vector<ValueId> parts = model.project(
      "shortconv.in_proj", in,
      model.split_affine("shortconv.in_proj", std::array{width, width, width}, width));
  const ValueId gated = model.apply("shortconv.in_gate", Gate{parts[2], parts[0]});
  const ValueId mixed = narrow_if_last(
      model, convolve(model, "shortconv.conv", "shortconv.l_cache", gated, Activation::none));
  return model.linear("shortconv.out_proj",
                      model.apply("shortconv.out_gate", Gate{mixed, parts[1]}), width, then);
}

}  // namespace suri::models
