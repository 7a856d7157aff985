// Sums the results of each row's experts, in the order in which they were chosen.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

layout(local_size_x = 128) in;
layout(binding = 1) readonly buffer Results { float results[]; };
layout(binding = 2) readonly buffer Shares { float shares[]; };
layout(binding = 3) readonly buffer Residuals { float residuals[]; };
layout(binding = 4) writeonly buffer Outputs { float outputs[]; };

PARAMETERS(uint row_set; uint width; uint chosen; float scale; bool has_residual;);

void main() {
  uint row = GROUP.y;
  uint i = GROUP.x * 128 + THREAD;
  if (row >= live_rows[row_set] || i >= width) return;
  float sum = 0;
  for (uint pair = row * chosen; pair < (row + 1) * chosen; ++pair) {
    sum += shares[pair] * results[pair * width + i];
  }
  outputs[row * width + i] = scale * sum + (has_residual ? residuals[row * width + i] : 0);
}
