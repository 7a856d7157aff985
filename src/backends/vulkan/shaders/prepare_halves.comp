// Rounds inputs to halves, a row a workgroup. Some models' activations are beyond the range of a
// half, so each row is divided by a power of two. A row starts with a vector that holds that power,
// and is filled with zeros to a multiple of 64 columns.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

const uint kThreads = 128;
layout(local_size_x = kThreads) in;
#include "reduce.glsl"

layout(binding = 1) readonly buffer Inputs { float inputs[]; };
layout(binding = 2) writeonly buffer Outputs { uvec2 outputs[]; };

PARAMETERS(uint row_set; uint rows_per_token; uint columns;);

void main() {
  uint row = GROUP.x;
  if (row >= live_rows[row_set] * rows_per_token) return;
  float largest = 1e-20;
  for (uint i = THREAD; i < columns; i += kThreads) {
    largest = max(largest, abs(inputs[row * columns + i]));
  }
  float power = uintBitsToFloat(floatBitsToUint(workgroup_max(largest)) & 0x7F800000) / 16384;
  uint quads = (columns + 63) / 64 * 16;
  uint start = row * (quads + 2);
  if (THREAD < 2) outputs[start + THREAD] = uvec2(floatBitsToUint(power));
  for (uint quad = THREAD; quad < quads; quad += kThreads) {
    vec4 x;
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      x[i] = 4 * quad + i < columns ? inputs[row * columns + 4 * quad + i] : 0;
    }
    outputs[start + 2 + quad] = pack_halves(round_to_half(x / power));
  }
}
