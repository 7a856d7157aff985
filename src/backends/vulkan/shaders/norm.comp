// Normalises a row, or one group of it, a workgroup.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "row.glsl"

layout(constant_id = 5) const bool kHasResidual = false;

layout(binding = 3) readonly buffer Residuals { float residuals[]; };
layout(binding = 4) writeonly buffer Outputs { float outputs[]; };

void main() {
  if (!is_live()) return;
  measure_row();
  for (uint quad = THREAD; quad < quad_count(); quad += kThreads) {
    vec4 x = row_quad(quad);
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      uint at = GROUP.y * columns + 4 * quad + i;
      if (4 * quad + i >= columns) continue;
      outputs[at] = scale * (kHasResidual ? x[i] + residuals[at] : x[i]);
    }
  }
}
