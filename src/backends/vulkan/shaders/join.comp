// Puts the heads of two values side by side, a channel of the output a thread.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

layout(local_size_x = 128) in;
layout(binding = 1) readonly buffer Left { float left[]; };
layout(binding = 2) readonly buffer Right { float right[]; };
layout(binding = 3) writeonly buffer Outputs { float outputs[]; };

PARAMETERS(uint row_set; uint heads; uint left_size; uint right_size;);

void main() {
  uint size = left_size + right_size;
  uint i = GROUP.x * 128 + THREAD;
  if (GROUP.y >= live_rows[row_set] || i >= heads * size) return;
  uint head = GROUP.y * heads + i / size;
  uint channel = i % size;
  outputs[head * size + channel] = channel < left_size
                                       ? left[head * left_size + channel]
                                       : right[head * right_size + channel - left_size];
}
