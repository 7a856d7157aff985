// Looks rows up in one piece of a table, a chunk a thread.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "weights.glsl"

layout(local_size_x = 32) in;
layout(binding = 2) buffer Outputs { float outputs[]; };

PARAMETERS(
  uint index;  // into `Entry.indices`; the tables after the tokens' add to the output
  uint columns;
  uint strip_words;
  uint first_row; uint rows;  // of the piece
  float scale;
);

void main() {
  uint token = GROUP.y;
  if (token >= live_rows[0]) return;
  load_level_table();
  uint row = entries[token].indices[index] - first_row;
  uint chunk = GROUP.x * 32 + THREAD;
  if (row >= rows || chunk * 32 >= columns) return;
  Chunk loaded =
      load_chunk(row / kStripRows * strip_words, row % kStripRows, chunk, (columns + 31) / 32);
  vec4 factors = chunk_factors(loaded);
  vec4 weights[8];
  [[unroll]] for (uint quad = 0; quad < 8; ++quad) weights[quad] = quad_weights(loaded, factors, quad);
  [[dont_unroll]] for (uint i = 0; i < min(32, columns - chunk * 32); ++i) {
    uint at = token * columns + chunk * 32 + i;
    outputs[at] = scale * weights[i / 4][i % 4] + (index > 0 ? outputs[at] : 0);
  }
}
