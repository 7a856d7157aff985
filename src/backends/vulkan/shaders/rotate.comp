// Normalises and rotates `kQueries` query heads (grid x) of one row (grid y).

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "heads.glsl"

layout(constant_id = 0) const uint kThreads = 64;
layout(constant_id = 1) const uint kQueries = 1;
layout(local_size_x_id = 0) in;

layout(binding = 3) writeonly buffer Outputs { float outputs[]; };

PARAMETERS(uint query_heads; ROPE_PARAMETERS);

#include "rope.glsl"

void main() {
  if (GROUP.y >= live_rows[0]) return;
  uint first_query = GROUP.x * kQueries;
  open_heads(GROUP.y, first_query, min(kQueries, query_heads - first_query));
  for (uint i = THREAD; i < query_count * kKeySize; i += kThreads) {
    outputs[query_start + i] = placed_query(i / kKeySize, i % kKeySize);
  }
}
