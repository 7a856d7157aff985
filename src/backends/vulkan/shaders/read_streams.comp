// Sums the gated streams, a channel of the output a thread.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "activation.glsl"

layout(local_size_x = 128) in;
layout(binding = 1) readonly buffer Inputs { float inputs[]; };
layout(binding = 2) readonly buffer Gates { float gates[]; };
layout(binding = 3) writeonly buffer Outputs { float outputs[]; };

PARAMETERS(uint row_set; uint width; uint streams;);

void main() {
  uint i = GROUP.x * 128 + THREAD;
  if (GROUP.y >= live_rows[row_set] || i >= width) return;
  precise float sum = 0;
  for (uint stream = 0; stream < streams; ++stream) {
    uint at = (GROUP.y * streams + stream) * width + i;
    sum += inputs[at] * sigmoid(gates[at]);
  }
  outputs[GROUP.y * width + i] = sum;
}
