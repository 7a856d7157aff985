// DeepSeek V2 and V3, and GLM-4.7-Flash: latent attention, and experts.
//
// All heads share one short vector a position, the latent, from which each would make its keys and
// values by matrices of its own. Those matrices are applied to the queries and the results instead,
// so only the latent is cached. A few more channels of each key carry the rotation.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "models/architectures.h"
#include "models/decoder.h"
#include "models/rotation.h"

namespace suri::models {
namespace {

/// Of GLM-4.7-Flash, whose first files do not say that they route by sigmoids.
constexpr int kGlmVocabulary = 154880;

ValueId by_head(Builder& model, std::string_view name, ValueId in, WeightId id) {
  const Weight& weight = model.program.weights[id];
  const HeadLinear op{in, id, model.value_like(in, weight.count * weight.rows)};
  model.emit(name, op);
  return op.out;
}

ValueId latent_attention(Builder& model, ValueId in, AttentionOptions options, float magnitude,
                         const Then& then) {
  if (model.has("attn_kv_b")) {
    fail(
        "the file has one tensor for the keys and values of latent attention, an early layout; "
        "download or convert it again");
  }
  const int heads = model.keys.layer_size("attention.head_count", model.layer());
  const int rank = model.keys.size("attention.kv_lora_rank");
  const int turned =
      2 * static_cast<int>(model.program.rotations[options.rotation.value()].frequencies.size());
  const WeightId to_keys = model.weight("attn_k_b", heads, rank, Tensors::kAny);
  const WeightId to_values = model.weight("attn_v_b", heads, Tensors::kAny, rank);
  const int still = model.program.weights[to_keys].columns;
  const int size = still + turned;
  if (int64_t{heads} * std::max({size, rank + turned, model.program.weights[to_values].rows}) >
      Keys::kLargestSize) {
    fail("the key {} is {}, which is too many for heads of this size",
         model.keys.name("attention.head_count"), heads);
  }

  const auto query_parts = [&](std::string_view tensor, int columns) {
    const Affine whole = model.affine(tensor, heads * size, columns);
    return std::vector{model.pick_rows(whole, {0, still, size}),
                       model.pick_rows(whole, {still, turned, size})};
  };
  const bool has_short_queries = model.has("attn_q_a");
  std::vector<Affine> affines =
      model.split_affine("attn_kv_a_mqa", std::array{rank, turned}, model.width);
  for (Affine& affine : has_short_queries
                            ? std::vector{model.affine("attn_q_a", Tensors::kAny, model.width)}
                            : query_parts("attn_q", model.width)) {
    affines.push_back(std::move(affine));
  }
  const std::vector<ValueId> parts = model.project("attn_qkv", in, std::move(affines));
  std::vector<ValueId> queries(parts.begin() + 2, parts.end());
  if (has_short_queries) {
    const ValueId normed = model.norm("attn_q_a_norm", parts[2]);
    queries = model.project("attn_q_b", normed, query_parts("attn_q_b", model.width_of(normed)));
  }

  // A rotation turns the first channels of a head, so those come first.
  const ValueId latent = model.norm("attn_kv_a_norm", parts[0]);
  const RopeStore store{
      .queries = model.join("attn_q_join", queries[1],
                            by_head(model, "attn_k_b", queries[0], to_keys), heads),
      .keys = model.join("attn_k_join", parts[1], latent),
      .values = latent};
  options.scale = magnitude * magnitude / std::sqrt(static_cast<float>(size));
  const ValueId mixed = store_and_attend(model, store, {1, turned + rank, rank}, options);
  return model.linear("attn_output", by_head(model, "attn_v_b", mixed, to_values), model.width,
                      then);
}

}  // namespace

void deepseek2(Builder& model) {
  const Keys& keys = model.keys;
  keys.pass_over({"attention.head_count_kv", "attention.value_length", "attention.key_length_mla",
                  "attention.value_length_mla", "attention.q_lora_rank"});
  // Where the file has a weight for YaRN's magnitude, that scales whole scores and not the turned
  // channels.
  const float weight = 10 * keys.positive("rope.scaling.yarn_log_multiplier", 0);
  Rotation rotation = scaled_rotation(model, Rotation::Pairing::adjacent);
  if (weight > 0) rotation.scale /= yarn_magnitude(model, 1);
  AttentionOptions options{.rotation = model.add(rotation),
                           .growth = keys.positive("attention.temperature_scale", 0)};
  if (options.growth > 0) options.growth_period = keys.size("attention.temperature_length");
  const auto attend = [&](Builder& builder, ValueId in, const Then& then) {
    return latent_attention(builder, in, options, yarn_magnitude(builder, weight), then);
  };
  const bool is_glm =
      model.program.weights[model.weight("token_embd", 1, Tensors::kAny, model.width)].rows ==
      kGlmVocabulary;
  build(model, {.other_mixer = {"attn_norm", attend},
                .feed_forward = {
                    .routing = {.is_adjustable = true, .sigmoid = is_glm, .renormalize = false}}});
}

}  // namespace suri::models
