// Rounds inputs to halves, a row a workgroup. Some models' activations are beyond the range of a
// half, so each row is divided by a power of two. A row starts with a vector that holds that power,
// and is filled with zeros to a multiple of 64 columns.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "row.glsl"

layout(binding = 3) writeonly buffer Outputs { uvec2 outputs[]; };

void main() {
  if (!is_live()) return;
  measure_row();
  vec4 most = vec4(1e-20);
  for (uint quad = THREAD; quad < quad_count(); quad += kThreads) {
    most = max(most, abs(row_quad(quad)));
  }
  float largest = workgroup_max(max(max(most.x, most.y), max(most.z, most.w)));
  float power = uintBitsToFloat(floatBitsToUint(largest) & 0x7F800000) / 16384;
  uint quads = (columns + 63) / 64 * 16;
  uint start = GROUP.y * (quads + 2);
  if (THREAD < 2) outputs[start + THREAD] = uvec2(floatBitsToUint(power));
  for (uint quad = THREAD; quad < quads; quad += kThreads) {
    vec4 x = quad < quad_count() ? row_quad(quad) : vec4(0);
    outputs[start + 2 + quad] = pack_halves(round_to_half(x / power));
  }
}
