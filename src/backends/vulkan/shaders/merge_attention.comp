// Folds attention's parts from left to right, one head of one row a workgroup. A part is the
// largest score, the sum of the weights and the weighted sum of the values. When the spans take
// several passes, the fold so far is carried between them as one more part. A sink is the first.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

layout(constant_id = 0) const uint kValueSize = 64;
layout(constant_id = 1) const uint kThreads = 64;
layout(local_size_x_id = 1) in;

layout(binding = 1) readonly buffer Parts { float parts[]; };
layout(binding = 2) readonly buffer Constants { float constants[]; };
layout(binding = 3) buffer Carried { float carried[]; };
layout(binding = 4) writeonly buffer Outputs { float outputs[]; };

PARAMETERS(
  uint query_heads; uint part_rows; uint spans; bool is_first; bool is_last;
  uint sinks;  // where they start in `constants`
);

const uint kOwn = (kValueSize + kThreads - 1) / kThreads;

void main() {
  if (GROUP.y >= live_rows[0]) return;
  uint head = GROUP.y * query_heads + GROUP.x;
  uint start = head * (kValueSize + 2);
  float largest = is_first ? -1e38 : carried[start];
  precise float total = is_first ? 0 : carried[start + 1];
  if (is_first && sinks != kAbsent) {
    largest = constants[sinks + GROUP.x];
    total = 1;
  }
  precise float sums[kOwn];
  uint channels[kOwn];
  [[unroll]] for (uint k = 0; k < kOwn; ++k) {
    channels[k] = min(THREAD + k * kThreads, kValueSize - 1);
    sums[k] = is_first ? 0 : carried[start + 2 + channels[k]];
  }
  for (uint span = 0; span < spans; ++span) {
    uint part = start + span * part_rows * query_heads * (kValueSize + 2);
    float own = parts[part];
    float both = max(largest, own);
    vec2 factors = vec2(largest == both ? 1 : exp(largest - both),
                        own == both ? 1 : exp(own - both));
    largest = both;
    total = total * factors.x + parts[part + 1] * factors.y;
    [[unroll]] for (uint k = 0; k < kOwn; ++k) {
      sums[k] = sums[k] * factors.x + parts[part + 2 + channels[k]] * factors.y;
    }
  }
  // Every thread has read what was carried before any overwrites it.
  groupMemoryBarrier();
  barrier();
  if (THREAD == 0 && !is_last) {
    carried[start] = largest;
    carried[start + 1] = total;
  }
  [[unroll]] for (uint k = 0; k < kOwn; ++k) {
    if (THREAD + k * kThreads >= kValueSize) continue;
    if (is_last) {
      outputs[head * kValueSize + channels[k]] = sums[k] / total;
    } else {
      carried[start + 2 + channels[k]] = sums[k];
    }
  }
}
