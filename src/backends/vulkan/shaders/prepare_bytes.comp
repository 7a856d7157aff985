// Rounds inputs to signed bytes, a chunk a thread. After each chunk's bytes come its scale and the
// sums of its rounded inputs: all of them, the first 16 and the last 16.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "row.glsl"

layout(binding = 3) writeonly buffer Outputs { uvec4 outputs[]; };

void main() {
  if (!is_live()) return;
  measure_row();
  uint own = GROUP.x * kThreads + THREAD;
  if (own >= columns / 32) return;
  uint chunk = GROUP.y * (columns / 32) + own;
  vec4 x[8];
  // Magnitudes order as their bits do, with NaN on top, so one reaches the scale.
  uvec4 most = uvec4(0);
  [[unroll]] for (uint i = 0; i < 8; ++i) {
    x[i] = row_quad(own * 8 + i);
    most = max(most, floatBitsToUint(x[i]) & 0x7FFFFFFF);
  }
  float largest = uintBitsToFloat(max(max(most.x, most.y), max(most.z, most.w)));
  float inverse = 127 / max(largest, 1e-30);
  ivec2 sums = ivec2(0);
  [[unroll]] for (uint h = 0; h < 2; ++h) {
    uvec4 words;
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      ivec4 levels = ivec4(roundEven(x[4 * h + i] * inverse));
      sums[h] += levels.x + levels.y + levels.z + levels.w;
      words[i] = pack_bytes(levels);
    }
    outputs[chunk * 3 + h] = words;
  }
  outputs[chunk * 3 + 2] = floatBitsToUint(largest / 127 * vec4(1, sums.x + sums.y, sums));
}
