// Copies the selected rows that lie in one slab of the input.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"

layout(local_size_x = 128) in;
layout(binding = 1) readonly buffer Inputs { float inputs[]; };
layout(binding = 2) writeonly buffer Outputs { float outputs[]; };

PARAMETERS(uint row_set; uint width; uint first_input; uint slab_rows;);

void main() {
  uint row = GROUP.y;
  uint i = GROUP.x * 128 + THREAD;
  if (row >= live_rows[row_set] || i >= width) return;
  uint source = entries[row].selections[row_set - 1] - first_input;
  if (source < slab_rows) outputs[row * width + i] = inputs[source * width + i];
}
