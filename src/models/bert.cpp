// BERT, XLM-RoBERTa, MPNet and Nomic's BERT: encoders that normalise after each block.

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "models/architectures.h"
#include "models/rotation.h"

namespace suri::models {
namespace {

/// Positions are learned, unless `attending` has a rotation.
void build(Builder& model, const AttentionOptions& attending, const FeedForwardOptions& feeding) {
  model.make_encoder();
  model.norm_kind = Normalizer::Kind::layer;
  ValueId x = model.norm("token_embd_norm", embed(model, 1, !attending.rotation));
  model.for_layers([&](int /*layer*/) {
    x = model.norm("attn_output_norm", attention(model, x, attending, {.residual = x}));
    x = model.norm("layer_output_norm", feed_forward(model, x, feeding, {.residual = x}));
  });
  classify(model, x);
}

/// MPNet learns a number for each head and bucket of distances, with 16 buckets for each side.
/// Distances below 8 have one each. From there on, a bucket starts at each factor of the root of 2.
std::vector<float> bucketed_distance_bias(Builder& model) {
  constexpr int kBuckets = 32;
  constexpr int kExact = 8;
  constexpr int kReach = 91;  // where the last bucket starts
  constexpr std::string_view kKey = "attention.relative_buckets_count";
  if (model.keys.size(kKey, kBuckets) != kBuckets) {
    fail("the key {} should be {}", model.keys.name(kKey), kBuckets);
  }
  const int heads = model.keys.size("attention.head_count");
  const std::vector<float> table = model.numbers("attn_rel_b", "weight", int64_t{kBuckets} * heads);
  std::vector<float> bias;
  for (int head = 0; head < heads; ++head) {
    for (int ahead = -kReach; ahead <= kReach; ++ahead) {
      int bucket = std::min(std::abs(ahead), kExact);
      for (int start = 2 * kExact * kExact; start <= ahead * ahead; start *= 2) ++bucket;
      if (ahead > 0) bucket += kBuckets / 2;
      bias.push_back(table[bucket * heads + head]);
    }
  }
  return bias;
}

}  // namespace

void bert(Builder& model) {
  build(model, {}, {.activation = Activation::gelu_erf, .gated = false});
}

void mpnet(Builder& model) {
  build(model, {.distance_bias = bucketed_distance_bias(model)},
        {.activation = Activation::gelu_erf, .gated = false});
}

void nomic_bert(Builder& model) {
  const Rotation rotation = scaled_rotation(model, Rotation::Pairing::halves);
  build(model, {.rotation = model.add(rotation)}, {.activation = Activation::silu});
}

}  // namespace suri::models
