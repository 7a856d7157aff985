// Lists a row's best blocks, a row a workgroup. The scores' bits have their order, so the least
// that is taken is found seven bits at a time. Each thread then lists those of one stretch.

#version 460
#extension GL_GOOGLE_include_directive : require
#extension GL_KHR_memory_scope_semantics : require
#include "common.glsl"

const uint kThreads = 128;  // one for each value of a digit
layout(local_size_x = kThreads) in;
layout(binding = 1) readonly buffer Scores { uint scores[]; };
layout(binding = 2) writeonly buffer Outputs { float outputs[]; };

PARAMETERS(uint block_size; uint first_row; uint row_blocks; uint chosen;);

shared uint counts[kThreads];
shared uvec2 terms[kThreads];
shared uvec2 sixteens[kThreads / 16];
shared uvec2 found;  // a digit of the least score, and how many of those that have it are wanted

uint score(uint block) { return scores[GROUP.x * row_blocks + block]; }

// The sum of the terms of the threads before this one. A barrier must follow before the next call.
uvec2 sum_before(uvec2 term) {
  terms[THREAD] = term;
  barrier();
  uvec2 before = uvec2(0);
  [[dont_unroll]] for (uint i = THREAD / 16 * 16; i < THREAD; ++i) before += terms[i];
  if (THREAD % 16 == 15) sixteens[THREAD / 16] = before + term;
  barrier();
  [[dont_unroll]] for (uint i = 0; i < THREAD / 16; ++i) before += sixteens[i];
  return before;
}

void main() {
  uint row = first_row + GROUP.x;
  if (row >= live_rows[0]) return;
  uint blocks = (position_of(row) + 1) / block_size;
  if (blocks <= chosen) {
    for (uint i = THREAD; i < chosen; i += kThreads) outputs[row * chosen + i] = float(i);
    return;
  }
  uint least = 0;
  uint wanted = chosen;  // and in the end, the ties to take
  uint own_digit = kThreads - 1 - THREAD;
  [[dont_unroll]] for (int shift = 28; shift >= 0; shift -= 7) {
    counts[own_digit] = 0;
    barrier();
    for (uint block = THREAD; block < blocks; block += kThreads) {
      uint digit = (score(block) ^ least) >> shift;
      if (digit < kThreads) TAKE(counts[digit], 1);
    }
    barrier();
    uint count = counts[own_digit];
    uint higher = sum_before(uvec2(count, 0)).x;
    if (higher < wanted && wanted <= higher + count) found = uvec2(own_digit, wanted - higher);
    barrier();
    least |= found.x << shift;
    wanted = found.y;
  }

  uint each = (blocks + kThreads - 1) / kThreads;
  uint end = min(blocks, (THREAD + 1) * each);
  uvec2 own = uvec2(0);  // the scores that are above the least, and those equal to it
  for (uint block = THREAD * each; block < end; ++block) {
    own += uvec2(score(block) > least, score(block) == least);
  }
  uvec2 before = sum_before(own);
  uint place = row * chosen + before.x + min(before.y, wanted);
  for (uint block = THREAD * each; block < end; ++block) {
    bool is_taken = score(block) > least;
    if (score(block) == least) is_taken = before.y++ < wanted;
    if (is_taken) outputs[place++] = float(block);
  }
}
