// Multiplies each channel by its activated gate, a channel a thread.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "activation.glsl"

layout(local_size_x = 128) in;
layout(binding = 1) readonly buffer Inputs { float inputs[]; };
layout(binding = 2) readonly buffer Gates { float gates[]; };
layout(binding = 3) readonly buffer Residuals { float residuals[]; };
layout(binding = 4) writeonly buffer Outputs { float outputs[]; };

PARAMETERS(
  uint row_set; uint width; uint gates_width; uint first_gate; uint activation; bool has_residual;
);

void main() {
  uint row = GROUP.y;
  uint i = GROUP.x * 128 + THREAD;
  if (row >= live_rows[row_set] || i >= width) return;
  float gate = gates[row * gates_width + (gates_width == 1 ? 0 : first_gate + i)];
  precise float result = inputs[row * width + i] * activate(activation, gate);
  if (has_residual) result += residuals[row * width + i];
  outputs[row * width + i] = result;
}
