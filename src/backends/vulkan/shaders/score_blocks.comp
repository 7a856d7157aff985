// Scores the whole blocks of a row (grid x), a block a thread. No score is negative or a NaN.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "block_keys.glsl"

layout(local_size_x = 64) in;
layout(binding = 1) readonly buffer Queries { float queries[]; };
layout(binding = 2) readonly buffer Keys { float keys[]; };
layout(binding = 3) writeonly buffer Scores { float scores[]; };

PARAMETERS(BLOCK_PARAMETERS uint heads; uint first_row; uint row_blocks;);

void main() {
  uint row = first_row + GROUP.x;
  uint block = GROUP.y * 64 + THREAD;
  if (row >= live_rows[0]) return;
  if (block >= (position_of(row) + 1) / block_size) return;
  uint in_page = kPageTokens / block_size;
  uint start = find_block(row, block, page_table, key_size, in_page);
  precise float score = 0;
  for (uint first = 0; first < heads; first += 4) {
    // A head beyond the last stands for it.
    uvec4 own = (row * heads + min(first + uvec4(0, 1, 2, 3), heads - 1)) * key_size;
    precise vec4 products = vec4(0);
    for (uint i = 0; i < key_size; ++i) {
      vec4 query =
          vec4(queries[own.x + i], queries[own.y + i], queries[own.z + i], queries[own.w + i]);
      products = fma(vec4(keys[start + i * in_page]), query, products);
    }
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      if (first + i < heads && products[i] > 0 && !is_nan(products[i])) score += products[i];
    }
  }
  scores[GROUP.x * row_blocks + block] = score;
}
