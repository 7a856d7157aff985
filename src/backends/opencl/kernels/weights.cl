// Reads weights in the layout of backends/gpu/weight_layout.h.

enum { OFFSET_CODES, TABLE_CODES, BYTES, HALVES, BRAIN_FLOATS, FLOATS, SMALL_FLOATS };
#define STRIP_ROWS 16
#define CHUNK_COLUMNS 32

typedef struct {
  uint family, low_bits, high_bits;
  int zero;
  uint table[4];
  uint groups, has_min, factor_bits;
  int scale_zero;
  uint block_shift, scale_bits;
  float unit;
  uint chunks;  // in a row
  uint strip_words;
} Format;

// All that a chunk of one row has besides its low bits. A weight in the first half of the chunk is
// `steps.x * level + offsets.x`.
typedef struct {
  uint2 high;
  float2 steps, offsets;
} Chunk;

INLINE float4 unpack_halves(uint2 words) { return vload_half4(0, (const half*)&words); }

// Four E4M3 floats. Their fields, moved into those of halves, give numbers 256 times too small;
// only NaN needs the top bit of the exponent.
INLINE float4 unpack_small_floats(uint word) {
  const uint2 pairs = (uint2)(word, word >> 16);
  const uint2 tops = (pairs & 0xFFu) << 8 | (pairs & 0xFF00u) << 16;
  const uint2 sizes = (tops & 0x7F007F00u) >> 1;
  return 256 * unpack_halves((tops & 0x80008000u) | sizes | ((sizes + 0x00800080u) & 0x40004000u));
}

// A word that has at its bottom item `index` of a plane.
INLINE uint load_field(global const uint* plane, uint index, uint bits) {
  return plane[index * bits / 32] >> (index * bits % 32);
}

INLINE Chunk load_chunk(Format f, global const uint* strip, uint row, uint chunk) {
  Chunk result = {(uint2)(0), (float2)(0), (float2)(0)};
  if (f.family > BYTES) return result;
  const uint item = chunk * STRIP_ROWS + row;
  global const uint* plane = strip + f.chunks * STRIP_ROWS * f.low_bits;
  if (f.high_bits == 1) result.high.x = plane[item];
  if (f.high_bits == 2) result.high = ((global const uint2*)plane)[item];
  plane += f.chunks * STRIP_ROWS * f.high_bits;
  const uint chunk_bits = f.factor_bits * f.groups << f.has_min;
  const uint factors = chunk_bits > 0 ? load_field(plane, item, chunk_bits) : 0;
  if (f.scale_bits == 0) {
    result.steps = f.unit * unpack_small_floats(factors).xy;
    return result;
  }
  plane += f.chunks * (STRIP_ROWS * chunk_bits / 32);
  const uint scale = load_field(plane, (chunk >> f.block_shift) * STRIP_ROWS + row, f.scale_bits);
  const float2 halves = unpack_halves((uint2)(scale)).xy;
  result.steps = f.unit * (f.scale_bits == 8 ? as_float((scale & 255) << 23) : halves.x);
  float2 mins = f.has_min ? halves.y : 0;
  if (chunk_bits > 0) {
    const uint2 own = (uint2)(factors, factors >> (f.groups - 1) * f.factor_bits);
    const uint mask = (1u << f.factor_bits) - 1;
    result.steps *= convert_float2(as_int2(own & mask) - f.scale_zero);
    mins *= convert_float2(as_int2(own >> f.groups * f.factor_bits & mask));
  }
  result.offsets = -(result.steps * (float)f.zero + mins);
  return result;
}

// A chunk's low bits are loaded in vectors of up to 16 bytes, which have this many quads of
// weights.
INLINE uint vector_quads(Format f) { return f.low_bits <= 4 ? 8 : 32 / f.low_bits; }

INLINE uint4 load_vector(Format f, global const uint* strip, uint row, uint chunk, uint vector) {
  const uint item = (chunk * (8 / vector_quads(f)) + vector) * STRIP_ROWS + row;
  if (f.low_bits == 1) return (uint4)(strip[item]);
  if (f.low_bits == 2) return ((global const uint2*)strip)[item].xyxy;
  return ((global const uint4*)strip)[item];
}

// Columns `4 * quad_id` on of a chunk, from the vector that has them.
INLINE float4 unpack_quad(Format f, Chunk chunk, uint4 low, uint quad_id) {
  const uint bit = quad_id % vector_quads(f) * f.low_bits;  // in each byte, as if it went on
  const uint2 words = bit < 16 ? low.xy : low.zw;
  const uint word = bit % 16 < 8 ? words.x : words.y;
  if (f.family == FLOATS) return as_float4(low);
  if (f.family == HALVES) return unpack_halves(words);
  if (f.family == BRAIN_FLOATS) return as_float4(words.xxyy << (uint4)(16, 0, 16, 0) & 0xFFFF0000u);
  if (f.family == SMALL_FLOATS) return unpack_small_floats(word);

  const uint4 bytes = (uint4)(0, 8, 16, 24);
  uint packed = word >> bit % 8 & 0x01010101u * ((1u << f.low_bits) - 1);
  if (f.high_bits > 0) {
    const uint high =
        (quad_id * f.high_bits < 8 ? chunk.high.x : chunk.high.y) >> quad_id * f.high_bits % 8;
    packed |= (high & 0x01010101u * ((1u << f.high_bits) - 1)) << f.low_bits;
  }
  const uint4 codes = (uint4)(packed) >> bytes & 255u;
  int4 levels = as_int4(codes);
  if (f.family == BYTES) levels = as_int4(codes << 24) >> 24;
  if (f.family == TABLE_CODES) {
    const int4 is_odd = (codes & 4u) != 0u;
    const uint4 first = is_odd ? (uint4)(f.table[1]) : (uint4)(f.table[0]);
    const uint4 second = is_odd ? (uint4)(f.table[3]) : (uint4)(f.table[2]);
    levels = as_int4(((codes & 8u) != 0u ? second : first) << (24u - 8u * (codes & 3u))) >> 24;
  }
  return convert_float4(levels) * (quad_id < 4 ? chunk.steps.x : chunk.steps.y) +
         (quad_id < 4 ? chunk.offsets.x : chunk.offsets.y);
}
