// Stores the key of each row (grid y) that ends a block, a channel a thread.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "block_keys.glsl"

layout(local_size_x = 64) in;
layout(binding = 1) readonly buffer Inputs { float inputs[]; };
layout(binding = 2) writeonly buffer Keys { float keys[]; };

PARAMETERS(BLOCK_PARAMETERS);

void main() {
  uint row = GROUP.y;
  uint channel = GROUP.x * 64 + THREAD;
  if (row >= live_rows[0] || channel >= key_size) return;
  if ((position_of(row) + 1) % block_size != 0) return;
  uint in_page = kPageTokens / block_size;
  uint start = find_block(row, position_of(row) / block_size, page_table, key_size, in_page);
  keys[start + channel * in_page] = inputs[row * key_size + channel];
}
