// Gates a row (grid y) for one stream (grid z), a channel a thread.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "activation.glsl"

layout(local_size_x = 128) in;
layout(binding = 1) readonly buffer Inputs { float inputs[]; };
layout(binding = 2) readonly buffer Gates { float gates[]; };
layout(binding = 3) readonly buffer Residuals { float residuals[]; };
layout(binding = 4) writeonly buffer Outputs { float outputs[]; };

PARAMETERS(uint row_set; uint width; uint streams; bool takes_roots; bool has_residual;);

void main() {
  uint i = GROUP.x * 128 + THREAD;
  if (GROUP.y >= live_rows[row_set] || i >= width) return;
  uint stream = GROUP.y * streams + GROUP.z;
  float gate = gates[stream];
  if (takes_roots) gate = gate < 0 ? -sqrt(-gate) : sqrt(gate);
  precise float result = inputs[GROUP.y * width + i] * sigmoid(gate);
  if (has_residual) result += residuals[stream * width + i];
  outputs[stream * width + i] = result;
}
