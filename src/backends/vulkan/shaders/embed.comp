// Looks rows up in one piece of a table, four columns a thread.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "weights.glsl"

layout(local_size_x = 64) in;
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
  uint quad = GROUP.x * 64 + THREAD;
  if (row >= rows || 4 * quad >= columns) return;
  Chunk loaded =
      load_chunk(row / kStripRows * strip_words, row % kStripRows, quad / 8, (columns + 31) / 32);
  vec4 weights = quad_weights(loaded, chunk_factors(loaded), quad % 8);
  [[dont_unroll]] for (uint i = 0; i < min(4, columns - 4 * quad); ++i) {
    uint at = token * columns + 4 * quad + i;
    outputs[at] = scale * weights[i] + (index > 0 ? outputs[at] : 0);
  }
}
