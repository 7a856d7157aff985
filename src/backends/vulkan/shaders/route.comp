// Chooses a row's experts, a row a workgroup. Each expert counts those that beat it, which gives
// its place without a round of maxima for each choice.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

const uint kThreads = 128;
layout(constant_id = 0) const uint kExperts = 8;
layout(local_size_x = kThreads) in;
#include "reduce.glsl"

layout(binding = 1) readonly buffer Scores { float scores[]; };
layout(binding = 2) writeonly buffer Experts { float experts[]; };
layout(binding = 3) writeonly buffer Shares { float shares[]; };

PARAMETERS(uint row_set; uint chosen; bool renormalize;);

const uint kOwn = (kExperts + kThreads - 1) / kThreads;

// Integers in the scores' order. It is total even with NaNs, so every place is taken just once.
shared int keys[kExperts];

void main() {
  uint row = GROUP.x;
  if (row >= live_rows[row_set]) return;
  float largest = -3e38;
  for (uint e = THREAD; e < kExperts; e += kThreads) {
    float score = scores[row * kExperts + e];
    int bits = floatBitsToInt(score);
    keys[e] = bits < 0 ? -(bits & 0x7FFFFFFF) : bits;
    largest = max(largest, score);
  }
  largest = workgroup_max(largest);

  uint places[kOwn];
  float weights[kOwn];
  float total = 0;
  for (uint k = 0; k < kOwn; ++k) {
    uint e = THREAD + k * kThreads;
    places[k] = kExperts;
    if (e >= kExperts) continue;
    int own = keys[e];
    uint place = 0;
    for (uint other = 0; other < kExperts; ++other) {
      place += keys[other] > own || (keys[other] == own && other < e) ? 1 : 0;
    }
    places[k] = place;
    weights[k] = exp(scores[row * kExperts + e] - largest);
    if (place < chosen || !renormalize) total += weights[k];
  }
  total = workgroup_sum(total);
  for (uint k = 0; k < kOwn; ++k) {
    if (places[k] >= chosen) continue;
    experts[row * chosen + places[k]] = THREAD + k * kThreads;
    shares[row * chosen + places[k]] = weights[k] / total;
  }
}
