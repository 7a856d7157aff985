// Normalises and rotates one head of one row a workgroup. The first heads of the grid are KV heads,
// which go to the cache; the rest are the query heads that share them.

#version 460
#extension GL_GOOGLE_include_directive : require
#include "common.glsl"
#define FIRST_BANK 6
#define BANK_ACCESS writeonly
#include "cache.glsl"

layout(constant_id = 4) const uint kThreads = 64;
layout(constant_id = 5) const bool kAnyNorm = false;
layout(local_size_x_id = 4) in;
#include "reduce.glsl"

layout(binding = 1) readonly buffer Queries { float queries[]; };
layout(binding = 2) readonly buffer Keys { float keys[]; };
layout(binding = 3) readonly buffer Values { float values[]; };
// Pairs of gain and bias for the queries and for the keys, and then the frequencies for short
// sequences and for long ones.
layout(binding = 4) readonly buffer Constants { float constants[]; };
layout(binding = 5) writeonly buffer Outputs { float outputs[]; };

PARAMETERS(
  CACHE_PARAMETERS
  uint query_norm; float query_epsilon;  // none, RMS or layer
  uint key_norm; float key_epsilon;
  uint pairs; bool adjacent; float rotation_scale;
);

const float kLargest = 65000;
const uint kPadded = kScaleCells * 128;

shared float channels[2 * kPadded];  // the query or key, and the value
shared float steps[2 * kPadded / 32];
shared bool poisoned;

// The angle less its whole turns. A GPU's sine is only accurate near zero, and floats would lose
// the remainder of a large angle, so this multiplies by 2^64 / 2 pi in integers.
float reduce_angle(float angle) {
  uint bits = floatBitsToUint(angle);
  uint mantissa = (bits & 0x7FFFFF) | 0x800000;
  int shift = 150 - int((bits >> 23) & 255);
  if (shift >= 24) return angle;
  uint high, low, extra, unused, carry;
  umulExtended(mantissa, 0x28BE60DBu, high, low);
  umulExtended(mantissa, 0x9391054Au, extra, unused);
  low = uaddCarry(low, extra, carry);
  uint turn = shift > 0 ? (low >> shift) | ((high + carry) << (32 - shift))
                        : low << min(-shift, 31);
  return sign(angle) * float(int(turn)) * (6.283185307179586 / 4294967296.0);
}

void normalize_head(uint kind, float epsilon, uint learned) {
  float sum = 0;
  for (uint i = THREAD; i < kHeadSize; i += kThreads) sum += channels[i];
  sum = workgroup_sum(sum);
  float mean = kind == 2 ? sum / kHeadSize : 0;
  float squares = 0;
  for (uint i = THREAD; i < kHeadSize; i += kThreads) {
    squares += (channels[i] - mean) * (channels[i] - mean);
  }
  float factor = inversesqrt(workgroup_sum(squares) / kHeadSize + epsilon);
  for (uint i = THREAD; kind != 0 && i < kHeadSize; i += kThreads) {
    channels[i] = (channels[i] - mean) * factor * constants[learned + 2 * i] +
                  constants[learned + 2 * i + 1];
  }
}

void rotate_head(uint row) {
  uint frequencies = 4 * kHeadSize + entries[row].is_long * pairs;
  for (uint i = THREAD; i < pairs; i += kThreads) {
    uvec2 at = adjacent ? uvec2(2 * i, 2 * i + 1) : uvec2(i, i + pairs);
    precise float whole = float(position_of(row)) * constants[frequencies + i];
    float angle = reduce_angle(whole);
    vec2 turn = rotation_scale * vec2(cos(angle), sin(angle));
    vec2 x = vec2(channels[at.x], channels[at.y]);
    channels[at.x] = x.x * turn.x - x.y * turn.y;
    channels[at.y] = x.x * turn.y + x.y * turn.x;
  }
}

vec4 quad_at(uint i) {
  return vec4(channels[i], channels[i + 1], channels[i + 2], channels[i + 3]);
}

uvec2 make_cell(uint start, uint cell, bool bytes) {
  if (!bytes) return pack_halves(round_to_half(quad_at(start + 4 * cell)));
  if (cell >= kByteCells) {
    uint i = start / 32 + 4 * (cell - kByteCells);
    return pack_halves(round_to_half(vec4(steps[i], steps[i + 1], steps[i + 2], steps[i + 3])));
  }
  uint i = start + 8 * cell;
  float step = max(steps[i / 32], 1e-30);
  return uvec2(pack_bytes(ivec4(roundEven(quad_at(i) / step))),
               pack_bytes(ivec4(roundEven(quad_at(i + 4) / step))));
}

// A masked slot is multiplied by zero, so values must be finite. A NaN in a key or value is stored
// as a key of NaNs instead, which reaches just the rows that see it.
void store_head(uint row, uint head) {
  for (uint i = THREAD; i < 2 * kPadded; i += kThreads) {
    if (is_nan(channels[i])) poisoned = true;
    channels[i] = is_nan(channels[i]) ? 0 : clamp(channels[i], -kLargest, kLargest);
  }
  barrier();
  if (kByteKeys || kByteValues) {
    for (uint block = THREAD; block < 2 * kPadded / 32; block += kThreads) {
      float largest = 0;
      [[dont_unroll]] for (uint i = 0; i < 32; ++i) {
        largest = max(largest, abs(channels[32 * block + i]));
      }
      steps[block] = largest / 127;
    }
    barrier();
  }
  uint slot = position_of(row) % kPageTokens;
  PageHead page =
      find_head(entries[row].pages[pool], position_of(row), head, bank_heads, bank_pages);
  for (uint i = THREAD; i < kKeyCells + kValueCells; i += kThreads) {
    uint at;
    uvec2 cell;
    if (i < kKeyCells) {
      at = page.keys + i * kPageTokens + slot;
      cell = poisoned ? uvec2(0x7E007E00) : make_cell(0, i, kByteKeys);
    } else {
      at = page.values + slot * kValueCells + i - kKeyCells;
      cell = make_cell(kPadded, i - kKeyCells, kByteValues);
    }
#define STORE(number, name) if (number < kBanks && page.bank == number) name[at] = cell;
    EACH_BANK(STORE)
  }
}

void main() {
  uint row = GROUP.y;
  if (row >= live_rows[0]) return;
  bool is_key = GROUP.x < bank_heads;
  uint head = is_key ? row * kv_heads + first_head + GROUP.x
                     : (row * kv_heads + first_head) * (query_heads / kv_heads) + GROUP.x -
                           bank_heads;
  if (THREAD == 0) poisoned = false;
  for (uint i = THREAD; i < kPadded; i += kThreads) {
    uint at = head * kHeadSize + i;
    channels[i] = i >= kHeadSize ? 0 : is_key ? keys[at] : queries[at];
    channels[kPadded + i] = i < kHeadSize && is_key ? values[at] : 0;
  }
  if (kAnyNorm) {
    normalize_head(is_key ? key_norm : query_norm, is_key ? key_epsilon : query_epsilon,
                   is_key ? 2 * kHeadSize : 0);
  }
  barrier();
  rotate_head(row);
  barrier();
  if (is_key) {
    store_head(row, GROUP.x);
  } else {
    for (uint i = THREAD; i < kHeadSize; i += kThreads) outputs[head * kHeadSize + i] = channels[i];
  }
}
