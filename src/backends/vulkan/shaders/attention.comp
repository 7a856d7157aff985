// Attention with a running softmax. A unit is one query head of one row. A workgroup takes `kUnits`
// of a run that share a KV head (grid x and y) through one span of positions (grid z), a page at a
// time, so it reads each key and value once for all of them.
//
// Spans and pages are aligned to absolute positions, and masked slots add exact zeros, so a unit's
// result does not depend on its neighbours. Unless one span covers everything, the result is a
// part, for merge_attention.comp.
//
// With STORES, each run is one row, and this does the work of rope_store.comp too. No workgroup reads
// the row's slot in the cache: those that need it make its cells themselves, and one stores them.
//
// With `kHasBlocks`, each row is a run too. Its spans and pages are then of the list of positions
// that `ChosenPositions` in program/batch.h describes.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#include "team.glsl"
#ifdef STORES
#define OUTPUTS 5
#define FIRST_BANK 6
#define BANK_ACCESS
#define OWN_PARAMETERS ROPE_PARAMETERS
#else
#define OUTPUTS 12
#define FIRST_BANK 3
#define BANK_ACCESS readonly
#define OWN_PARAMETERS \
  bool causal; uint row_spans; uint distance_bias; uint distances; uint blocks; uint block_size;
#endif
#include "cache.glsl"

// Powers of two. The last two are multiples of `kTeam`.
layout(constant_id = 4) const uint kUnits = 8;
layout(constant_id = 5) const uint kThreads = 128;
layout(constant_id = 6) const uint kSlotLanes = 64;  // threads that share a unit's keys
layout(constant_id = 7) const uint kQuadLanes = 16;  // threads that share a unit's channels
layout(constant_id = 8) const bool kSoftCap = false;
layout(constant_id = 9) const bool kDistanceBias = false;  // never with STORES
layout(constant_id = 15) const bool kHasBlocks = false;    // likewise
// The loads from the cache that a thread starts before it uses the first.
layout(constant_id = 17) const uint kAhead = 1;
layout(local_size_x_id = 5) in;

layout(binding = OUTPUTS) writeonly buffer Outputs { float outputs[]; };

// With STORES these take 124 of the 128 bytes that every device allows.
PARAMETERS(
  CACHE_PARAMETERS OWN_PARAMETERS
  float scale; float soft_cap; uint window;
  uint sinks;  // where they start in `constants`, as for `distance_bias`
  uint run_groups;  // workgroups a run
  uint span; uint first_span;
  uint part_rows;  // zero to write the result itself
);

#ifdef STORES
#define kQueries kUnits
#include "store.glsl"
const bool causal = true;  // the row is its sequence's last, so there is no difference
shared uvec2 new_cells[kKeyCells + kValueCells];
#endif

const float kMasked = -1e38;
const uint kOwnSlots = kPageTokens / kSlotLanes;
const uint kScoredUnits = kUnits * kSlotLanes / kThreads;
// Scores become weights in shares: a unit has `kUnitShares`, and a thread takes at least one.
const uint kShares = kThreads > kUnits ? kThreads : kUnits;
const uint kUnitShares = kShares / kUnits;
const uint kOwnQuads = (kValueQuads + kQuadLanes - 1) / kQuadLanes;
const uint kUnitStep = kThreads / kQuadLanes;
const uint kSummedUnits = (kUnits + kUnitStep - 1) / kUnitStep;
// A unit's 64 scores, and one vector more to spread the units over the memory's banks.
const uint kStride = 17;

shared vec4 unit_queries[kUnits * kKeyQuads];
shared float scores[kUnits * kStride * 4];
shared uvec2 visible[kUnits];
shared float rescales[kUnits];
shared float page_largest[kShares];
shared vec2 totals[kShares];  // the unit's largest score so far, and the sum of the share's weights

vec4 four_scores(uint unit, uint quad) {
  uint at = 4 * (unit * kStride + quad);
  return vec4(scores[at], scores[at + 1], scores[at + 2], scores[at + 3]);
}

// The bank `kAbsent` is `new_cells`.
uvec2 load_cell(uint bank, uint at) {
#ifdef STORES
  if (bank == kAbsent) return new_cells[at];
#endif
#define LOAD(number, name) if (number > 0 && number < kBanks && bank == number) return name[at];
  EACH_BANK(LOAD)
  return bank0[at];
}

vec4 load_quad(uint bank, uint start, uint stride, uint quad, uint type, uint size) {
  if (!IS_QUANTIZED(type)) return unpack_halves(load_cell(bank, start + quad * stride));
  vec4 steps =
      unpack_halves(load_cell(bank, start + (LEVEL_CELLS(size, type) + quad / 32) * stride));
  uint word = type == kBytes ? quad : quad / 2;
  uint held = load_cell(bank, start + word / 2 * stride)[word % 2];
  ivec4 levels = type == kBytes ? unpack_bytes(held)
                                : unpack_bytes(held >> quad % 2 * 4 & 0x0F0F0F0F) - 8;
  precise vec4 result = vec4(levels) * steps[quad / 8 % 4];
  return result;
}

vec4 key_quad(uint bank, uint start, uint stride, uint quad) {
  return load_quad(bank, start, stride, quad, kKeyType, kKeySize);
}

vec4 value_quad(uint bank, uint start, uint quad) {
  return load_quad(bank, start, 1, min(quad, kValueQuads - 1), kValueType, kValueSize);
}

#ifndef STORES
layout(binding = 11) readonly buffer Blocks { float listed_blocks[]; };
// For each entry of a page of the list: its bank and its slot, and where its page's keys start.
shared uvec2 chosen_slots[kHasBlocks ? kPageTokens : 1];

uint whole_blocks(uint row) { return (position_of(row) + 1) / block_size; }
uint dropped_positions(uint row) { return (max(whole_blocks(row), blocks) - blocks) * block_size; }

// An entry at or after `end` stands for the one before that.
void find_chosen_slots(uint row, uint table_start, uint first, uint end) {
  uint dropped = dropped_positions(row);
  for (uint i = THREAD; i < kPageTokens; i += kThreads) {
    uint index = min(first + i, end - 1);
    uint position = index + dropped;
    if (dropped > 0 && index < blocks * block_size) {
      uint block = uint(listed_blocks[row * blocks + index / block_size]);
      position = min(block, whole_blocks(row) - 1) * block_size + index % block_size;
    }
    PageHead page = find_head(table_start, position, GROUP.y, bank_heads, bank_pages);
    chosen_slots[i] = uvec2(page.bank * kPageTokens + position % kPageTokens, page.keys);
  }
}
#endif

// Where the cells of one slot start.
PageHead find_slot(PageHead page, uint slot) {
#ifndef STORES
  if (kHasBlocks) {
    uvec2 found = chosen_slots[slot];
    page = PageHead(found.x / kPageTokens, found.y, found.y + kKeyCells * kPageTokens);
    slot = found.x % kPageTokens;
  }
#endif
  return PageHead(page.bank, page.keys + slot, page.values + slot * kValueCells);
}

// `Attention::Spans`, for `row_spans`.
const uint kIgnored = 0, kConfine = 2;

uvec2 visible_from(uint row) {
  uint next = position_of(row) + 1;
  uvec2 seen = uvec2(0, causal ? next : entries[row].end_position);
  if (window > 0) seen = uvec2(max(next, window) - window, min(seen.y, next + window - 1));
#ifndef STORES
  if (kHasBlocks) return uvec2(0, next - dropped_positions(row));
  if (row_spans != kIgnored && has_span(row)) {
    if (row_spans == kConfine) return uvec2(entries[row].span_begin, entries[row].span_end);
    seen.y = max(seen.y, entries[row].span_end);
  }
#endif
  return seen;
}

float score_of(float product) {
  precise float score = product * scale;
  if (kSoftCap) score = soft_cap * safe_tanh(score / soft_cap);
  return score;
}

// A thread takes every `kSlotLanes`-th key, and `kScoredUnits` units. The slot that is being stored,
// if this page has it, gets a neighbour's score for now.
void score_page(PageHead page, uint first_position, uint new_slot) {
  uint first_slot = THREAD % kSlotLanes;
  uint first_unit = THREAD / kSlotLanes * kScoredUnits;
  float dots[kScoredUnits][kOwnSlots];
  [[unroll]] for (uint u = 0; u < kScoredUnits; ++u) {
    [[unroll]] for (uint s = 0; s < kOwnSlots; ++s) dots[u][s] = 0;
  }
  for (uint first = 0; first < kKeyQuads; first += kAhead) {
    vec4 keys[kAhead][kOwnSlots];
    [[unroll]] for (uint s = 0; s < kOwnSlots; ++s) {
      uint slot = first_slot + s * kSlotLanes;
      PageHead cells = find_slot(page, slot == new_slot ? slot ^ 1 : slot);
      [[unroll]] for (uint a = 0; a < kAhead; ++a) {
        uint quad = kKeyQuads % kAhead == 0 ? first + a : min(first + a, kKeyQuads - 1);
        keys[a][s] = key_quad(cells.bank, cells.keys, kPageTokens, quad);
      }
    }
    [[unroll]] for (uint a = 0; a < kAhead; ++a) {
      if (kKeyQuads % kAhead != 0 && first + a >= kKeyQuads) break;
      vec4 loaded;
      [[unroll]] for (uint u = 0; u < kScoredUnits; ++u) {
        if (u % kTeam == 0) {
          loaded = unit_queries[(first_unit + own_item(u, kScoredUnits)) * kKeyQuads + first + a];
        }
        vec4 query = TEAM_ITEM(loaded, u);
        [[unroll]] for (uint s = 0; s < kOwnSlots; ++s) {
          dots[u][s] = add_products(dots[u][s], keys[a][s], query);
        }
      }
    }
  }
  uvec2 loaded[(kScoredUnits + kTeam - 1) / kTeam];
  [[unroll]] for (uint u = 0; u < kScoredUnits; u += kTeam) {
    loaded[u / kTeam] = visible[first_unit + own_item(u, kScoredUnits)];
  }
  // Selecting keeps the dots in registers with few copies of the store, which is slow to compile.
  [[dont_unroll]] for (uint s = 0; s < kOwnSlots; ++s) {
    uint slot = first_slot + s * kSlotLanes;
    [[unroll]] for (uint u = 0; u < kScoredUnits; ++u) {
      uvec2 seen = TEAM_ITEM(loaded[u / kTeam], u);
      bool is_seen = first_position + slot >= seen.x && first_position + slot < seen.y;
      float product = dots[u][0];
      [[unroll]] for (uint i = 1; i < kOwnSlots; ++i) product = s == i ? dots[u][i] : product;
      float score = score_of(product);
      scores[4 * (first_unit + u) * kStride + slot] = is_seen ? score : kMasked;
    }
  }
}

uint score_index(uint share, uint i) {
  return 4 * (share / kUnitShares) * kStride + share % kUnitShares + i * kUnitShares;
}

// Turns the scores into weights.
void weigh_page() {
  [[dont_unroll]] for (uint share = THREAD; share < kShares; share += kThreads) {
    float largest = kMasked;
    [[dont_unroll]] for (uint i = 0; i < kPageTokens / kUnitShares; ++i) {
      largest = max(largest, scores[score_index(share, i)]);
    }
    page_largest[share] = largest;
  }
  barrier();
  [[dont_unroll]] for (uint share = THREAD; share < kShares; share += kThreads) {
    uint unit = share / kUnitShares;
    vec2 before = totals[share];
    float largest = before.x;
    [[dont_unroll]] for (uint i = 0; i < kUnitShares; ++i) {
      largest = max(largest, page_largest[unit * kUnitShares + i]);
    }
    float rescale = before.x == largest ? 1 : exp(before.x - largest);
    precise float total = before.y * rescale;
    [[dont_unroll]] for (uint i = 0; i < kPageTokens / kUnitShares; ++i) {
      float score = scores[score_index(share, i)];
      precise float gap = score - largest;
      float weight = score == kMasked ? 0 : exp(gap);
      scores[score_index(share, i)] = weight;
      total += weight;
    }
    totals[share] = vec2(largest, total);
    if (share % kUnitShares == 0) rescales[unit] = rescale;
  }
}

// The largest score, and the sum of the weights.
vec2 unit_totals(uint unit) {
  precise vec2 result = totals[unit * kUnitShares];
  [[dont_unroll]] for (uint i = 1; i < kUnitShares; ++i) {
    result.y += totals[unit * kUnitShares + i].y;
  }
  return result;
}

// A thread sums every `kQuadLanes`-th four channels of every `kUnitStep`-th unit.
uint own_quad(uint q) { return THREAD % kQuadLanes + q * kQuadLanes; }
uint own_unit(uint u) { return THREAD / kQuadLanes + u * kUnitStep; }
vec4 sums[kSummedUnits][kOwnQuads];

// Slots outside those given may be stale, so their zero weights meet the nearest value instead. It
// takes slots in fours, and stops before the four with `new_slot`.
void sum_page(PageHead page, uint first_slot, uint last_slot, uint new_slot) {
  [[unroll]] for (uint u = 0; u < kSummedUnits; ++u) {
    float rescale = rescales[own_unit(u)];
    [[unroll]] for (uint q = 0; q < kOwnQuads; ++q) {
      precise vec4 rescaled = sums[u][q] * rescale;
      sums[u][q] = rescaled;
    }
  }
  const uint kFours = (kAhead + 3) / 4;
  uint end = min(last_slot / 4 + 1, new_slot / 4);
  for (uint first = first_slot / 4; first < end; first += kFours) {
    // A four beyond the end repeats the last, with no weight.
    vec4 values[4 * kFours][kOwnQuads];
    [[unroll]] for (uint i = 0; i < 4 * kFours; ++i) {
      uint slot = 4 * min(first + i / 4, end - 1) + i % 4;
      PageHead cells = find_slot(page, clamp(slot, first_slot, last_slot));
      [[unroll]] for (uint q = 0; q < kOwnQuads; ++q) {
        values[i][q] = value_quad(cells.bank, cells.values, own_quad(q));
      }
    }
    [[unroll]] for (uint f = 0; f < kFours; ++f) {
      vec4 loaded;
      [[unroll]] for (uint u = 0; u < kSummedUnits; ++u) {
        if (u % kTeam == 0) {
          loaded = four_scores(own_unit(own_item(u, kSummedUnits)), min(first + f, end - 1));
          if (f > 0 && first + f >= end) loaded = vec4(0);
        }
        vec4 weights = TEAM_ITEM(loaded, u);
        [[unroll]] for (uint q = 0; q < kOwnQuads; ++q) {
          precise vec4 sum = sums[u][q];
          [[unroll]] for (uint i = 0; i < 4; ++i) {
            sum = fma(vec4(weights[i]), values[4 * f + i][q], sum);
          }
          sums[u][q] = sum;
        }
      }
    }
  }
}

#ifdef STORES
// These two have the arithmetic of the loops above, which they keep free of branches.

void score_new_key(uint new_slot) {
  for (uint unit = THREAD; unit < kUnits; unit += kThreads) {
    float product = 0;
    [[dont_unroll]] for (uint quad = 0; quad < kKeyQuads; ++quad) {
      vec4 key = key_quad(kAbsent, 0, 1, quad);
      product = add_products(product, key, unit_queries[unit * kKeyQuads + quad]);
    }
    scores[4 * unit * kStride + new_slot] = score_of(product);
  }
}

void sum_last_four(PageHead page, uint first_slot, uint new_slot) {
  [[dont_unroll]] for (uint slot = max(first_slot, new_slot / 4 * 4); slot <= new_slot; ++slot) {
    uint bank = slot == new_slot ? kAbsent : page.bank;
    uint start = slot == new_slot ? kKeyCells : page.values + slot * kValueCells;
    vec4 value[kOwnQuads];
    [[unroll]] for (uint q = 0; q < kOwnQuads; ++q) {
      value[q] = value_quad(bank, start, own_quad(q));
    }
    [[unroll]] for (uint u = 0; u < kSummedUnits; ++u) {
      float weight = scores[4 * own_unit(u) * kStride + slot];
      [[unroll]] for (uint q = 0; q < kOwnQuads; ++q) {
        precise vec4 sum = fma(vec4(weight), value[q], sums[u][q]);
        sums[u][q] = sum;
      }
    }
  }
}
#else
void add_distance_bias(uint unit, uint head, uint slot, int page_distance) {
  uint at = 4 * unit * kStride + slot;
  int index = clamp(page_distance + int(slot + distances / 2), 0, int(distances) - 1);
  if (scores[at] != kMasked) scores[at] += constants[distance_bias + head * distances + index];
}
#endif

void main() {
  uint run = GROUP.x / run_groups;
  if (run >= (kHasBlocks ? live_rows[0] : live_runs)) return;
  uint group = query_heads / kv_heads;
  uint first_row = kHasBlocks ? run : entries[run].run_first_row;
  uint run_units = (kHasBlocks ? 1 : entries[run].run_rows) * group;
  uint first_unit = GROUP.x % run_groups * kUnits;
  if (first_unit >= run_units) return;
  uint units = min(kUnits, run_units - first_unit);
#define ROW_OF(unit) (first_row + (first_unit + (unit)) / group)
#define HEAD_IN_ROW(unit) ((first_head + GROUP.y) * group + (first_unit + (unit)) % group)
#define HEAD_OF(unit) (ROW_OF(unit) * query_heads + HEAD_IN_ROW(unit))

  uint begin = visible_from(ROW_OF(0)).x;
  uint span_start = (begin / span + first_span + GROUP.z) * span;
  begin = max(begin, span_start);
  uint end = min(visible_from(ROW_OF(units - 1)).y, span_start + span);

  [[dont_unroll]] for (uint i = THREAD; i < kShares; i += kThreads) {
    if (i < kUnits) visible[i] = i < units ? visible_from(ROW_OF(i)) : uvec2(0);
    totals[i] = vec2(kMasked, 0);
  }
#ifdef STORES
  if (begin < end) open_kv_head(first_row, first_head + GROUP.y, first_unit, units);
  if (begin < end && end > position_of(first_row)) {
    stage_key_and_value();
    for (uint i = THREAD; i < kKeyCells + kValueCells; i += kThreads) {
      new_cells[i] = make_cell(i);
      if (first_unit == 0) store_cell(first_row, GROUP.y, i, new_cells[i]);
    }
  }
#define QUERY(unit, channel) placed_query(unit, channel)
#define NEW_SLOT(page_start) (position_of(first_row) - (page_start))
#else
#define QUERY(unit, channel) queries[HEAD_OF(unit) * kKeySize + channel]
#define NEW_SLOT(page_start) kAbsent
#endif
  for (uint i = THREAD; begin < end && i < kUnits * kKeyQuads; i += kThreads) {
    vec4 query = vec4(0);
    [[dont_unroll]] for (uint c = 0; c < 4; ++c) {
      uint channel = i % kKeyQuads * 4 + c;
      if (i / kKeyQuads < units && channel < kKeySize) query[c] = QUERY(i / kKeyQuads, channel);
    }
    unit_queries[i] = query;
  }

  [[unroll]] for (uint u = 0; u < kSummedUnits; ++u) {
    [[unroll]] for (uint q = 0; q < kOwnQuads; ++q) sums[u][q] = vec4(0);
  }

  uint table_start = page_table_start(first_row, page_table);
  for (uint at = begin - begin % kPageTokens; at < end; at += kPageTokens) {
    PageHead page = find_head(table_start, at, GROUP.y, bank_heads, bank_pages);
    uint first_slot = max(begin, at) - at;
    uint new_slot = NEW_SLOT(at);
    barrier();
#ifndef STORES
    if (kHasBlocks) {
      find_chosen_slots(first_row, table_start, at, end);
      barrier();
    }
#endif
    score_page(page, at, new_slot);
    barrier();
#ifdef STORES
    if (new_slot < kPageTokens) {
      score_new_key(new_slot);
      barrier();
    }
#else
    if (kDistanceBias) {
      for (uint item = THREAD; item < units * kPageTokens; item += kThreads) {
        uint unit = item / kPageTokens;
        int page_distance = int(at - position_of(ROW_OF(unit)));
        add_distance_bias(unit, HEAD_IN_ROW(unit), item % kPageTokens, page_distance);
      }
      barrier();
    }
#endif
    weigh_page();
    barrier();
    if (own_unit(0) < kUnits) {
      sum_page(page, first_slot, min(end - at, kPageTokens) - 1, new_slot);
#ifdef STORES
      if (new_slot < kPageTokens) sum_last_four(page, first_slot, new_slot);
#endif
    }
  }

  barrier();
  [[dont_unroll]] for (uint item = 0; item < kSummedUnits * kOwnQuads; ++item) {
    uint unit = own_unit(item / kOwnQuads);
    uint quad = own_quad(item % kOwnQuads);
    if (unit >= units) break;
    vec4 sum = sums[0][0];
    [[unroll]] for (uint i = 1; i < kSummedUnits * kOwnQuads; ++i) {
      sum = item == i ? sums[i / kOwnQuads][i % kOwnQuads] : sum;
    }
    uint start = HEAD_OF(unit) * kValueSize;
    vec2 total = unit_totals(unit);
    if (part_rows == 0) {
      if (sinks != kAbsent) total.y += exp(min(constants[sinks + HEAD_IN_ROW(unit)] - total.x, 80));
      sum /= total.y;
    } else {
      start = (GROUP.z * part_rows * query_heads + HEAD_OF(unit)) * (kValueSize + 2) + 2;
      if (quad == 0) {
        outputs[start - 2] = total.x;
        outputs[start - 1] = total.y;
      }
    }
    [[unroll]] for (uint c = 0; c < 4; ++c) {
      if (4 * quad + c < kValueSize) outputs[start + 4 * quad + c] = sum[c];
    }
  }
}
