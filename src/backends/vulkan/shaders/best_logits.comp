// Chooses a row's best logits, a row a workgroup. The row is dealt into shares. The `kWanted`-th of
// their largest is a threshold that at least so many logits reach, and seldom many more.

#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_memory_scope_semantics : require
#include "common.glsl"

layout(constant_id = 0) const uint kThreads = 128;
layout(constant_id = 1) const uint kWanted = 128;
layout(local_size_x_id = 0) in;

layout(binding = 1) readonly buffer Logits { uint logits[]; };
// A row is a `BestLogits`: a count, and then room for pairs of a token and its logit.
layout(binding = 2) writeonly buffer Best { uint best[]; };

PARAMETERS(uint width;);

const uint kRoom = 2 * kWanted;
const uint kShares = 1024;
const uint kTogether = 8;  // loads in flight

shared uint largest[kShares];
shared uint tallies[32];  // for each bit of the threshold, the shares that would reach it
shared uint count;

uint logit(uint token) { return logits[GROUP.x * width + min(token, width - 1)]; }

// An integer in the logits' order, in which the two zeros are equal, and a NaN is on top.
uint order_of(uint bits) {
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return 0xFFFFFFFF;
  return bits > 0x80000000 ? ~bits : bits | 0x80000000;
}

uint find_threshold() {
  uint threshold = 0;
  [[dont_unroll]] for (int bit = 31; bit >= 0; --bit) {
    uint tried = threshold | (1u << bit);
    uint reaching = 0;
    for (uint share = THREAD; share < kShares; share += kThreads) {
      reaching += largest[share] >= tried ? 1 : 0;
    }
    if (reaching > 0) TAKE(tallies[bit], reaching);
    barrier();
    if (tallies[bit] >= kWanted) threshold = tried;
  }
  return threshold;
}

void main() {
  if (GROUP.x >= live_rows[2]) return;
  if (THREAD < 32) tallies[THREAD] = 0;
  if (THREAD == 0) count = 0;
  for (uint share = THREAD; share < kShares; share += kThreads) {
    uint most = 0;
    for (uint first = share; first < width; first += kTogether * kShares) {
      [[unroll]] for (uint i = 0; i < kTogether; ++i) {
        uint order = order_of(logit(first + i * kShares));
        most = max(most, first + i * kShares < width ? order : 0);
      }
    }
    largest[share] = most;
  }
  barrier();
  uint threshold = find_threshold();

  uint start = GROUP.x * (1 + 2 * kRoom);
  for (uint share = THREAD; share < kShares; share += kThreads) {
    // A NaN overfills the room, like too many ties.
    if (largest[share] == 0xFFFFFFFF) TAKE(count, kRoom + 1);
    if (largest[share] < threshold) continue;
    for (uint first = share; first < width; first += kTogether * kShares) {
      uint loaded[kTogether];
      [[unroll]] for (uint i = 0; i < kTogether; ++i) loaded[i] = logit(first + i * kShares);
      [[dont_unroll]] for (uint i = 0; i < kTogether; ++i) {
        if (first + i * kShares >= width || order_of(loaded[i]) < threshold) continue;
        uint place = TAKE(count, 1);
        if (place >= kRoom) continue;
        best[start + 1 + 2 * place] = first + i * kShares;
        best[start + 2 + 2 * place] = loaded[i];
      }
    }
  }
  barrier();
  if (THREAD == 0) best[start] = count > kRoom ? 0 : count;
}
