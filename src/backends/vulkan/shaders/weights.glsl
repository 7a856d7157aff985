// Reads weights, at binding 1, in the layout of backends/gpu/weight_layout.h.

const uint kOffsetCodes = 0, kTableCodes = 1, kBytes = 2, kHalves = 3, kBrainFloats = 4;
const uint kFloats = 5, kSmallFloats = 6;
const uint kStripRows = 16;

layout(constant_id = 0) const uint kFamily = 0;
layout(constant_id = 1) const uint kLowBits = 4;
layout(constant_id = 2) const uint kHighBits = 0;
layout(constant_id = 3) const int kZero = 0;
layout(constant_id = 4) const uint kTable0 = 0;
layout(constant_id = 5) const uint kTable1 = 0;
layout(constant_id = 6) const uint kTable2 = 0;
layout(constant_id = 7) const uint kTable3 = 0;
layout(constant_id = 8) const uint kGroups = 1;
layout(constant_id = 9) const bool kHasMin = false;
layout(constant_id = 10) const uint kFactorBits = 0;
layout(constant_id = 11) const int kScaleZero = 0;
layout(constant_id = 12) const uint kBlockShift = 0;
layout(constant_id = 13) const uint kScaleBits = 16;
layout(constant_id = 14) const float kUnit = 1;

const bool kQuantized = kFamily <= kBytes;
const uint kChunkFactorBits = kFactorBits * kGroups * (kHasMin ? 2 : 1);

layout(binding = 1) readonly buffer Weights1 { uint weights1[]; };
layout(binding = 1) readonly buffer Weights2 { uvec2 weights2[]; };
layout(binding = 1) readonly buffer Weights4 { uvec4 weights4[]; };

// A table of two levels needs no memory.
const bool kSharesTable = kFamily == kTableCodes && kLowBits > 1;
shared uint level_table[16];

// Call once, from the whole workgroup, which has at least 16 threads.
void load_level_table() {
  if (!kSharesTable) return;
  if (THREAD < 16) {
    uint word = uvec4(kTable0, kTable1, kTable2, kTable3)[THREAD / 4];
    level_table[THREAD] = (word >> (THREAD % 4 * 8)) & 255;
  }
  barrier();
}

// 32 weights of one row, as loaded. Only the parts that the layout has take registers.
struct Chunk {
  uvec4 low[8];
  uvec2 high;
  uint factors;
  uint scale;
};

// A word that has item `index`, of a plane of `bits` bits each, at its bottom.
uint load_field(uint plane, uint index, uint bits) {
  return weights1[plane + index * bits / 32] >> (index * bits % 32);
}

// `strip` is in words, and `chunks` is the number in a row.
Chunk load_chunk(uint strip, uint row, uint chunk, uint chunks) {
  Chunk result;
  uint item = chunk * kStripRows + row;
  if (kLowBits == 1) result.low[0] = uvec4(weights1[strip + item], 0, 0, 0);
  if (kLowBits == 2) result.low[0] = uvec4(weights2[strip / 2 + item], 0, 0);
  [[unroll]] for (uint i = 0; i < kLowBits / 4; ++i) {
    result.low[i] = weights4[strip / 4 + (chunk * (kLowBits / 4) + i) * kStripRows + row];
  }
  uint plane = strip + chunks * kStripRows * kLowBits;
  if (kHighBits == 1) result.high = uvec2(weights1[plane + item], 0);
  if (kHighBits == 2) result.high = weights2[plane / 2 + item];
  plane += chunks * kStripRows * kHighBits;
  if (kFactorBits > 0) result.factors = load_field(plane, item, kChunkFactorBits);
  plane += chunks * (kStripRows * kChunkFactorBits / 32);
  if (kScaleBits > 0) {
    result.scale = load_field(plane, (chunk >> kBlockShift) * kStripRows + row, kScaleBits);
  }
  return result;
}

uvec4 low_vector(Chunk chunk, uint index) {
  uvec4 result = chunk.low[0];
  [[unroll]] for (uint i = 1; i < kLowBits / 4; ++i) result = index == i ? chunk.low[i] : result;
  return result;
}

// Columns `4 * quad` on, as signed bytes that still lack `kZero`.
uint quad_levels(Chunk chunk, uint quad) {
  uint word = quad * kLowBits / 8;
  uint codes = low_vector(chunk, word / 4)[word % 4];
  if (kFamily == kBytes) return codes;
  codes = (codes >> (quad * kLowBits % 8)) & (0x01010101 * ((1 << kLowBits) - 1));
  if (kHighBits > 0) {
    uint high = chunk.high[quad * kHighBits / 8] >> (quad * kHighBits % 8);
    codes |= (high & (0x01010101 * ((1 << kHighBits) - 1))) << kLowBits;
  }
  if (kFamily == kOffsetCodes) return codes;
  if (!kSharesTable) {
    return (0x01010101 * (kTable0 & 255)) ^ (codes * ((kTable0 ^ (kTable0 >> 8)) & 255));
  }
  return level_table[codes & 15] | level_table[(codes >> 8) & 15] << 8 |
         level_table[(codes >> 16) & 15] << 16 | level_table[codes >> 24] << 24;
}

// The two E4M3 floats at the bottom of a word. Their fields, moved into those of halves, give
// numbers 256 times too small; only NaN needs the top bit of the exponent.
vec2 unpack_small_floats(uint word) {
  uint tops = (word & 0xFF) << 8 | (word & 0xFF00) << 16;
  uint sizes = (tops & 0x7F007F00) >> 1;
  return 256 * unpackHalf2x16((tops & 0x80008000) | sizes | ((sizes + 0x00800080) & 0x40004000));
}

// Two halves. `unpackHalf2x16` may flush a subnormal to zero, and most of Q6_K's scales are that
// small. So such a half gets the least normal exponent, whose leading one is then taken away.
vec2 unpack_scales(uint word) {
  uint leading_ones = (~((word & 0x7C007C00) + 0x7C007C00) & 0x80008000) >> 5;
  precise vec2 scales =
      unpackHalf2x16(word | leading_ones) - unpackHalf2x16((word & 0x80008000) | leading_ones);
  return scales;
}

// A weight in half `h` of the chunk is `result[h] * level + result[2 + h]`.
vec4 chunk_factors(Chunk chunk) {
  if (!kQuantized) return vec4(1, 1, 0, 0);
  if (kScaleBits == 0) return vec4(kUnit * unpack_small_floats(chunk.factors), 0, 0);
  vec2 block = kScaleBits == 8 ? vec2(uintBitsToFloat((chunk.scale & 255) << 23), 0)
                               : unpack_scales(chunk.scale);
  precise vec2 steps = vec2(kUnit * block.x);
  precise vec2 mins = vec2(kHasMin ? block.y : 0);
  if (kFactorBits > 0) {
    uvec2 shifts = uvec2(0, (kGroups - 1) * kFactorBits);
    uint mask = (1 << kFactorBits) - 1;
    steps *= vec2(ivec2((uvec2(chunk.factors) >> shifts) & mask) - kScaleZero);
    if (kHasMin) mins *= vec2((uvec2(chunk.factors) >> (shifts + kGroups * kFactorBits)) & mask);
  }
  precise vec2 offsets = kZero == 0 ? -mins : -(steps * kZero + mins);
  return vec4(steps, offsets);
}

vec4 quad_weights(Chunk chunk, vec4 factors, uint quad) {
  if (kQuantized) {
    precise vec4 weights = fma(vec4(unpack_bytes(quad_levels(chunk, quad))),
                               vec4(factors[quad / 4]), vec4(factors[2 + quad / 4]));
    return weights;
  }
  if (kFamily == kFloats) return uintBitsToFloat(low_vector(chunk, quad));
  if (kFamily == kSmallFloats) {
    uint word = low_vector(chunk, quad / 4)[quad % 4];
    return vec4(unpack_small_floats(word), unpack_small_floats(word >> 16));
  }
  uvec4 eight = low_vector(chunk, quad / 2);
  uvec2 words = quad % 2 == 0 ? eight.xy : eight.zw;
  if (kFamily == kHalves) return unpack_halves(words);
  return uintBitsToFloat((words.xxyy << uvec4(16, 0, 16, 0)) & 0xFFFF0000);
}
