// One workgroup sorts the pairs of a row and one of its experts into tiles that share an expert.
// It writes the number of tiles; for each, where its pairs start, their number and the expert; and,
// from `first_pair` on, the pairs. Their order may vary, and changes no result.

#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_memory_scope_semantics : require
#include "common.glsl"

const uint kThreads = 128;
layout(constant_id = 0) const uint kExperts = 8;
layout(local_size_x = kThreads) in;

layout(binding = 1) readonly buffer Experts { float experts[]; };
layout(binding = 2) writeonly buffer Groups { uint groups[]; };

PARAMETERS(uint row_set; uint chosen; uint tile_rows; uint first_pair;);

shared uint tallies[kExperts];  // each expert's pairs, and then where its next one goes
shared uint next_pair;
shared uint next_tile;

uint expert_of(uint pair) { return min(uint(experts[pair]), kExperts - 1); }

void main() {
  uint pairs = live_rows[row_set] * chosen;
  for (uint e = THREAD; e < kExperts; e += kThreads) tallies[e] = 0;
  if (THREAD == 0) {
    next_pair = first_pair;
    next_tile = 0;
  }
  barrier();
  for (uint pair = THREAD; pair < pairs; pair += kThreads) TAKE(tallies[expert_of(pair)], 1);
  barrier();
  for (uint e = THREAD; e < kExperts; e += kThreads) {
    uint count = tallies[e];
    uint start = TAKE(next_pair, count);
    uint at = 1 + 3 * TAKE(next_tile, (count + tile_rows - 1) / tile_rows);
    tallies[e] = start;
    for (uint done = 0; done < count; done += tile_rows, at += 3) {
      groups[at] = start + done;
      groups[at + 1] = min(tile_rows, count - done);
      groups[at + 2] = e;
    }
  }
  barrier();
  for (uint pair = THREAD; pair < pairs; pair += kThreads) {
    groups[TAKE(tallies[expert_of(pair)], 1)] = pair;
  }
  if (THREAD == 0) groups[0] = next_tile;
}
