// Chooses a row's experts, a row a workgroup. Each expert counts those that beat it, which gives
// its place without a round of maxima for each choice.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "activation.glsl"

const uint kThreads = 128;
layout(constant_id = 0) const uint kExperts = 8;
layout(constant_id = 1) const bool kSoftmax = true;
layout(constant_id = 2) const bool kHasBias = false;
layout(constant_id = 3) const uint kGroups = 1;
layout(local_size_x = kThreads) in;
#include "reduce.glsl"

layout(binding = 1) readonly buffer Scores { float scores[]; };
layout(binding = 2) readonly buffer Biases { float biases[]; };
layout(binding = 3) writeonly buffer Experts { float experts[]; };
layout(binding = 4) writeonly buffer Shares { float shares[]; };

PARAMETERS(uint row_set; uint chosen; bool renormalize; uint used_groups;);

const uint kOwn = (kExperts + kThreads - 1) / kThreads;
const uint kGroupSize = kExperts / kGroups;
// Otherwise the scores are in the order of the chances, and tell close ones apart better.
const bool kRanksChances = kHasBias || kGroups > 1;
const float kLeastShares = 1e-20;
const int kExcluded = -0x7FFFFFFF - 1;

// Integers in the merits' order. It is total even with NaNs, so every place is taken just once.
shared int keys[kExperts];
shared int group_keys[kGroups];

int key_of(float merit) {
  int bits = floatBitsToInt(merit);
  return bits < 0 ? -(bits & 0x7FFFFFFF) : bits;
}
float merit_of(int key) { return key < 0 ? -intBitsToFloat(-key) : intBitsToFloat(key); }

void exclude_worse_groups() {
  for (uint group = THREAD; group < kGroups; group += kThreads) {
    ivec2 best = ivec2(kExcluded);
    [[dont_unroll]] for (uint i = 0; i < kGroupSize; ++i) {
      int key = keys[group * kGroupSize + i];
      best = ivec2(max(best.x, key), max(best.y, min(best.x, key)));
    }
    group_keys[group] = key_of(merit_of(best.x) + merit_of(best.y));
  }
  barrier();
  for (uint e = THREAD; e < kExperts; e += kThreads) {
    uint group = e / kGroupSize;
    int own = group_keys[group];
    uint place = 0;
    [[dont_unroll]] for (uint other = 0; other < kGroups; ++other) {
      place += group_keys[other] > own || (group_keys[other] == own && other < group) ? 1 : 0;
    }
    if (place >= used_groups) keys[e] = kExcluded;
  }
  barrier();
}

void main() {
  uint row = GROUP.x;
  if (row >= live_rows[row_set]) return;
#define EACH_OWN_EXPERT for (uint k = 0, e = THREAD; k < kOwn && e < kExperts; ++k, e += kThreads)

  // A weight is first a score, and then a chance. A softmax that is not ranked is divided last.
  float weights[kOwn];
  float largest = -3e38;
  EACH_OWN_EXPERT {
    weights[k] = scores[row * kExperts + e];
    if (!kRanksChances) keys[e] = key_of(weights[k]);
    largest = max(largest, weights[k]);
  }
  if (kSoftmax) largest = workgroup_max(largest);
  float all = 0;
  EACH_OWN_EXPERT {
    weights[k] = kSoftmax ? exp(weights[k] - largest) : sigmoid(weights[k]);
    all += weights[k];
  }
  if (kRanksChances) {
    all = kSoftmax ? workgroup_sum(all) : 1;
    EACH_OWN_EXPERT {
      weights[k] /= all;
      keys[e] = key_of(weights[k] + (kHasBias ? biases[e] : 0));
    }
  }
  if (kRanksChances || !kSoftmax) barrier();
  if (kGroups > 1) exclude_worse_groups();

  uint places[kOwn];
  float total = 0;
  EACH_OWN_EXPERT {
    int own = keys[e];
    uint place = 0;
    for (uint other = 0; other < kExperts; ++other) {
      place += keys[other] > own || (keys[other] == own && other < e) ? 1 : 0;
    }
    places[k] = place;
    if (place < chosen || !renormalize) total += weights[k];
  }
  total = kSoftmax || renormalize ? workgroup_sum(total) + kLeastShares : 1;
  EACH_OWN_EXPERT {
    if (places[k] >= chosen) continue;
    experts[row * chosen + places[k]] = e;
    shares[row * chosen + places[k]] = weights[k] / total;
  }
}
