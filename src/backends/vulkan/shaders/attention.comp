// Attention with a running softmax. A unit is one query head of one row. A workgroup takes `kUnits`
// of a run that share a KV head (grid x and y) through one span of positions (grid z), a page at a
// time, so it reads each key and value once for all of them.
//
// Spans and pages are aligned to absolute positions, and masked slots add exact zeros, so a unit's
// result does not depend on its neighbours. Unless one span covers everything, the result is a
// part, for merge_attention.comp.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#define FIRST_BANK 2
#define BANK_ACCESS readonly
#include "cache.glsl"

layout(constant_id = 4) const uint kUnits = 8;       // a power of two, from 2 to 32
layout(constant_id = 5) const uint kQuadLanes = 16;  // `kQuads`, rounded up to a power of two
const uint kThreads = 128;
layout(local_size_x = kThreads) in;

layout(binding = 1) readonly buffer Queries { float queries[]; };
layout(binding = 10) writeonly buffer Outputs { float outputs[]; };

PARAMETERS(
  CACHE_PARAMETERS
  float scale; float soft_cap; bool causal; uint window;
  uint run_groups;  // workgroups a run
  uint span; uint first_span;
  uint part_rows;  // zero to write the result itself
);

const float kMasked = -1e38;
const uint kScoredUnits = kUnits / 2;
const uint kUnitLanes = kThreads / kUnits;
const uint kUnitStep = kThreads / kQuadLanes;
const uint kSummedUnits = (kUnits + kUnitStep - 1) / kUnitStep;
// A unit's 64 scores, and one vector more to spread the units over the memory's banks.
const uint kStride = 17;

shared vec4 unit_queries[kUnits * kQuads];
shared float scores[kUnits * kStride * 4];
shared uvec2 visible[kUnits];
shared float rescales[kUnits];
shared vec2 totals[kUnits];  // the largest score, and the sum of the weights

vec4 four_scores(uint unit, uint quad) {
  uint at = 4 * (unit * kStride + quad);
  return vec4(scores[at], scores[at + 1], scores[at + 2], scores[at + 3]);
}

uvec2 load_cell(uint bank, uint at) {
#define LOAD(number, name) if (number > 0 && number < kBanks && bank == number) return name[at];
  EACH_BANK(LOAD)
  return bank0[at];
}

vec4 load_quad(uint bank, uint start, uint stride, uint quad, bool bytes) {
  if (!bytes) return unpack_halves(load_cell(bank, start + quad * stride));
  vec4 steps = unpack_halves(load_cell(bank, start + (kByteCells + quad / 32) * stride));
  uint levels = load_cell(bank, start + quad / 2 * stride)[quad % 2];
  precise vec4 result = vec4(unpack_bytes(levels)) * steps[quad / 8 % 4];
  return result;
}

uvec2 visible_from(uint row) {
  uint next = position_of(row) + 1;
  return uvec2(window > 0 && next > window ? next - window : 0,
               causal ? next : entries[row].end_position);
}

// A thread takes one key, and half of the units.
void score_page(PageHead page, uint first_position) {
  uint slot = THREAD % kPageTokens;
  uint first_unit = THREAD / kPageTokens * kScoredUnits;
  float dots[kScoredUnits];
  [[unroll]] for (uint u = 0; u < kScoredUnits; ++u) dots[u] = 0;
  for (uint quad = 0; quad < kQuads; ++quad) {
    vec4 key = load_quad(page.bank, page.keys + slot, kPageTokens, quad, kByteKeys);
    [[unroll]] for (uint u = 0; u < kScoredUnits; ++u) {
      dots[u] = add_products(dots[u], key, unit_queries[(first_unit + u) * kQuads + quad]);
    }
  }
  [[unroll]] for (uint u = 0; u < kScoredUnits; ++u) {
    uvec2 seen = visible[first_unit + u];
    bool is_seen = first_position + slot >= seen.x && first_position + slot < seen.y;
    precise float score = dots[u] * scale;
    if (soft_cap > 0) score = soft_cap * safe_tanh(score / soft_cap);
    scores[4 * (first_unit + u) * kStride + slot] = is_seen ? score : kMasked;
  }
}

// Turns the scores into weights. Each of a unit's lanes keeps its own copy of `largest`.
void weigh_page(inout float largest) {
  uint unit = THREAD / kUnitLanes;
  float before = largest;
  [[dont_unroll]] for (uint quad = 0; quad < 16; ++quad) {
    largest = max(largest, largest_of(four_scores(unit, quad)));
  }
  barrier();
  for (uint slot = THREAD % kUnitLanes; slot < kPageTokens; slot += kUnitLanes) {
    uint at = 4 * unit * kStride + slot;
    precise float gap = scores[at] - largest;
    scores[at] = scores[at] == kMasked ? 0 : exp(gap);
  }
  if (THREAD % kUnitLanes == 0) rescales[unit] = before == largest ? 1 : exp(before - largest);
}

// A thread sums four channels of every `kUnitStep`-th unit.
uint own_quad() { return min(THREAD % kQuadLanes, kQuads - 1); }
uint own_unit() { return THREAD / kQuadLanes; }
vec4 sums[kSummedUnits];

// Slots outside those given may be stale, so their zero weights meet the nearest value instead.
void sum_page(PageHead page, uint first_slot, uint last_slot) {
  [[unroll]] for (uint u = 0; u < kSummedUnits; ++u) {
    precise vec4 rescaled = sums[u] * rescales[own_unit() + u * kUnitStep];
    sums[u] = rescaled;
  }
  for (uint quad = first_slot / 4; quad <= last_slot / 4; ++quad) {
    vec4 values[4];
    [[unroll]] for (uint i = 0; i < 4; ++i) {
      uint start = page.values + clamp(4 * quad + i, first_slot, last_slot) * kValueCells;
      values[i] = load_quad(page.bank, start, 1, own_quad(), kByteValues);
    }
    [[unroll]] for (uint u = 0; u < kSummedUnits; ++u) {
      vec4 weights = four_scores(own_unit() + u * kUnitStep, quad);
      precise vec4 sum = sums[u];
      [[unroll]] for (uint i = 0; i < 4; ++i) sum = fma(vec4(weights[i]), values[i], sum);
      sums[u] = sum;
    }
  }
}

void main() {
  uint run = GROUP.x / run_groups;
  if (run >= live_runs) return;
  uint group = query_heads / kv_heads;
  uint first_row = entries[run].run_first_row;
  uint first_unit = GROUP.x % run_groups * kUnits;
  if (first_unit >= entries[run].run_rows * group) return;
  uint units = min(kUnits, entries[run].run_rows * group - first_unit);
#define ROW_OF(unit) (first_row + (first_unit + (unit)) / group)
#define HEAD_OF(unit) \
  (ROW_OF(unit) * query_heads + (first_head + GROUP.y) * group + (first_unit + (unit)) % group)

  uint begin = visible_from(ROW_OF(0)).x;
  uint span_start = (begin / span + first_span + GROUP.z) * span;
  begin = max(begin, span_start);
  uint end = min(visible_from(ROW_OF(units - 1)).y, span_start + span);

  if (THREAD < kUnits) visible[THREAD] = THREAD < units ? visible_from(ROW_OF(THREAD)) : uvec2(0);
  for (uint i = THREAD; begin < end && i < kUnits * kQuads; i += kThreads) {
    uint start = HEAD_OF(min(i / kQuads, units - 1)) * kHeadSize;
    vec4 query;
    [[unroll]] for (uint c = 0; c < 4; ++c) {
      uint channel = i % kQuads * 4 + c;
      query[c] = channel < kHeadSize ? queries[start + channel] : 0;
    }
    unit_queries[i] = query;
  }

  [[unroll]] for (uint u = 0; u < kSummedUnits; ++u) sums[u] = vec4(0);
  float largest = kMasked;
  precise float total = 0;

  uint page_table = entries[first_row].pages[pool];
  for (uint at = begin - begin % kPageTokens; at < end; at += kPageTokens) {
    PageHead page = find_head(page_table, at, GROUP.y, bank_heads, bank_pages);
    barrier();
    score_page(page, at);
    barrier();
    weigh_page(largest);
    barrier();
    if (THREAD % kUnitLanes == 0) {
      total *= rescales[THREAD / kUnitLanes];
      [[dont_unroll]] for (uint quad = 0; quad < 16; ++quad) {
        total += sum_of(four_scores(THREAD / kUnitLanes, quad));
      }
    }
    if (own_unit() < kUnits) sum_page(page, max(begin, at) - at, min(end - at, kPageTokens) - 1);
  }

  if (THREAD % kUnitLanes == 0) totals[THREAD / kUnitLanes] = vec2(largest, total);
  barrier();
  if (THREAD % kQuadLanes >= kQuads) return;
  [[dont_unroll]] for (uint u = 0; u < kSummedUnits; ++u) {
    uint unit = own_unit() + u * kUnitStep;
    if (unit >= units) break;
    vec4 sum = sums[0];
    [[unroll]] for (uint i = 1; i < kSummedUnits; ++i) sum = u == i ? sums[i] : sum;
    uint start = HEAD_OF(unit) * kHeadSize;
    if (part_rows == 0) {
      sum /= totals[unit].y;
    } else {
      start = (GROUP.z * part_rows * query_heads + HEAD_OF(unit)) * (kHeadSize + 2) + 2;
      if (own_quad() == 0) {
        outputs[start - 2] = totals[unit].x;
        outputs[start - 1] = totals[unit].y;
      }
    }
    [[unroll]] for (uint c = 0; c < 4; ++c) {
      if (4 * own_quad() + c < kHeadSize) outputs[start + 4 * own_quad() + c] = sum[c];
    }
  }
}
