#pragma once

// Reads weights in the layout of backends/gpu/weight_layout.h, whose fields are settings here.

#include "backends/cuda/kernels/primitives.cuh"

namespace suri::cuda {

SURI_SETTING(family)
SURI_SETTING(low_bits)
SURI_SETTING(high_bits)
SURI_SETTING(zero)
SURI_SETTING(table0)
SURI_SETTING(table1)
SURI_SETTING(table2)
SURI_SETTING(table3)
SURI_SETTING(groups)
SURI_SETTING(has_min)
SURI_SETTING(factor_bits)
SURI_SETTING(scale_zero)
/// A block has 2 to this power of chunks.
SURI_SETTING(block_shift)
SURI_SETTING(scale_bits)
SURI_SETTING(unit)

using Family = gpu::WeightLayout::Family;
using gpu::kChunkColumns;
using gpu::kStripRows;

SURI_DEVICE Family family() { return static_cast<Family>(setting::family()); }
SURI_DEVICE bool is_quantized() { return family() <= Family::bytes; }
SURI_DEVICE int code_bits() { return setting::low_bits() + setting::high_bits(); }

/// Only the members that the layout uses take registers.
struct Piece {
  uint32_t low[8];
  uint32_t high[2];
  uint32_t factors;
  uint32_t scale;
};

SURI_DEVICE int piece_columns() {
  return is_quantized() ? kChunkColumns : float_piece_columns(setting::low_bits());
}

/// The bytes that a whole strip has for each piece, in its first plane.
SURI_DEVICE int low_plane_stride() {
  return kStripRows * piece_columns() * setting::low_bits() / 8;
}

/// For bytes that one thread reads once, and so are not worth a place in the nearest cache.
SURI_DEVICE uint4 stream_16_bytes(const std::byte* address) {
  uint4 r;
  asm volatile("ld.global.nc.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w)
               : "l"(__cvta_generic_to_global(address)));
  return r;
}

/// Item `index` of a plane whose items have `bits` bits.
SURI_DEVICE void load_field(const std::byte* strip, unsigned plane, unsigned index, int bits,
                            uint32_t* words) {
  const std::byte* address = strip + (plane + index * (bits / 8));
  if (bits == 8) words[0] = __ldg(&at<uint8_t>(address));
  if (bits == 16) words[0] = __ldg(&at<uint16_t>(address));
  if (bits == 32) words[0] = __ldg(&at<uint32_t>(address));
}

SURI_DEVICE void load_codes(const std::byte* strip, unsigned plane, unsigned index, int code_bits,
                            uint32_t* words) {
  if (code_bits == 1) load_field(strip, plane, index, 32, words);
  if (code_bits != 2) return;
  const uint2 pair = __ldg(&at<uint2>(strip + (plane + 8 * index)));
  words[0] = pair.x;
  words[1] = pair.y;
}

SURI_DEVICE int chunk_factor_bits() {
  return setting::factor_bits() * setting::groups() * (1 + setting::has_min());
}

/// Where a strip's planes start, from its own start.
struct Planes {
  /// `pieces` is the number in a row.
  SURI_DEVICE explicit Planes(unsigned pieces)
      : high(pieces * low_plane_stride()),
        factors(high + pieces * (kStripRows * 4 * setting::high_bits())),
        scales(factors + pieces * (kStripRows * chunk_factor_bits() / 8)) {}

  unsigned high;
  unsigned factors;
  unsigned scales;
};

SURI_DEVICE Piece load_piece(const std::byte* strip, unsigned row, unsigned index,
                             unsigned pieces) {
  Piece piece{};
  const unsigned item = index * kStripRows + row;
  const unsigned vectors = low_plane_stride() / (16 * kStripRows);
  load_codes(strip, 0, item, setting::low_bits(), piece.low);
#pragma unroll
  for (unsigned i = 0; i < 2; ++i) {
    if (i >= vectors) break;
    const uint4 words = stream_16_bytes(strip + 16 * ((index * vectors + i) * kStripRows + row));
    memcpy(&piece.low[4 * i], &words, sizeof words);
  }
  if (!is_quantized()) return piece;
  const Planes planes(pieces);
  load_codes(strip, planes.high, item, setting::high_bits(), piece.high);
  load_field(strip, planes.factors, item, chunk_factor_bits(), &piece.factors);
  load_field(strip, planes.scales, (index >> setting::block_shift()) * kStripRows + row,
             setting::scale_bits(), &piece.scale);
  return piece;
}

/// Asks for all 16 rows of the pieces from `begin` to `end`, if there are any.
SURI_DEVICE void prefetch_pieces(const std::byte* strip, unsigned begin, unsigned end,
                                 unsigned pieces) {
  if (begin >= end) return;
  const auto items = [&](unsigned plane, unsigned first, unsigned last, int bits) {
    if (bits > 0) {
      prefetch(strip + (plane + first * (kStripRows * bits / 8)),
               (last - first + 1) * (kStripRows * bits / 8));
    }
  };
  items(0, begin, end - 1, piece_columns() * setting::low_bits());
  if (!is_quantized()) return;
  const Planes planes(pieces);
  items(planes.high, begin, end - 1, kChunkColumns * setting::high_bits());
  items(planes.factors, begin, end - 1, chunk_factor_bits());
  items(planes.scales, begin >> setting::block_shift(), (end - 1) >> setting::block_shift(),
        setting::scale_bits());
}

/// Columns `4 * quad` on of a plane of `bits` bits, one a byte, from bit `to` on.
SURI_DEVICE uint32_t plane_quad(const uint32_t* words, int bits, int quad, int to) {
  // Registers cannot be indexed by a setting.
  const uint32_t word = bits == 1 ? words[0] : bits == 2 ? words[quad / 4] : words[quad / 2];
  const int from = quad * bits % 8;
  return (word >> max(from - to, 0) << max(to - from, 0)) & (0x01010101U * ((1 << bits) - 1) << to);
}

/// The same for whole codes.
SURI_DEVICE uint32_t quad_codes(const Piece& piece, int quad, int to = 0) {
  const uint32_t high[4] = {piece.high[0], piece.high[1]};
  return plane_quad(piece.low, setting::low_bits(), quad, to) |
         plane_quad(high, setting::high_bits(), quad, to + setting::low_bits());
}

SURI_DEVICE uint32_t look_up(uint32_t codes) {
  const uint32_t nibbles = __byte_perm(codes | codes >> 4, 0, 0x4420);
  const uint32_t low = __byte_perm(setting::table0(), setting::table1(), nibbles & 0x7777);
  if (code_bits() < 4) return low;
  const uint32_t high = __byte_perm(setting::table2(), setting::table3(), nibbles & 0x7777);
  return __byte_perm(low, high, 0x3210 | (nibbles & 0x8888) >> 1);
}

/// Most formats have a `zero` of half the codes' range. Moving a code to the top of its byte and
/// flipping the top bit then subtracts it for nothing, but leaves the level shifted by this much.
SURI_DEVICE int level_shift() {
  return 2 * setting::zero() == 1 << code_bits() ? 8 - code_bits() : 0;
}

/// Columns `4 * quad` on, as signed bytes.
SURI_DEVICE uint32_t quad_levels(const Piece& piece, int quad) {
  if (family() == Family::bytes) return piece.low[quad];
  const uint32_t codes = quad_codes(piece, quad, level_shift());
  if (family() == Family::table_codes) return look_up(codes);
  if (setting::zero() == 0) return codes;
  return (codes + 0x01010101U * (128 - (setting::zero() << level_shift()))) ^ 0x80808080;
}

/// A weight in half `h` of a chunk is `steps[h] * level + offsets[h]`. Both are exact.
struct alignas(16) Factors {
  float steps[2];
  float offsets[2];
};

/// `shift` is how far the levels are shifted.
SURI_DEVICE Factors factors_of(const Piece& piece, int shift) {
  const float2 block = setting::scale_bits() == 8 ? float2{__uint_as_float(piece.scale << 23), 0}
                                                  : from_halves(piece.scale);
  const float unit = __int_as_float(setting::unit() - (shift << 23));
  if (setting::scale_bits() == 0) {
    const float2 groups = from_halves(small_floats_to_halves(piece.factors, 0));
    return {{unit * groups.x, unit * groups.y}, {}};
  }
  const int bits = setting::factor_bits();
  const auto factor = [&](int index) {
    return bits == 0 ? 1 : static_cast<int>(piece.factors >> (index * bits) & ((1 << bits) - 1));
  };
  Factors factors;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int group = half * (setting::groups() - 1);
    const float step = unit == 1 ? block.x : unit * block.x;
    factors.steps[half] =
        bits == 0 ? step : step * static_cast<float>(factor(group) - setting::scale_zero());
    factors.offsets[half] =
        setting::has_min() ? -block.y * static_cast<float>(factor(setting::groups() + group)) : 0;
  }
  return factors;
}

/// Columns `4 * quad` on, of a piece of floats.
SURI_DEVICE float4 quad_floats(const Piece& piece, int quad) {
  // Only small floats have more than two quads, but the compiler cannot know the family.
  if (family() == Family::floats && quad < 2) {
    float4 floats;
    memcpy(&floats, &piece.low[4 * quad], sizeof floats);
    return floats;
  }
  const auto pair = [&](int i) {
    if (family() == Family::small_floats || quad >= 2) {
      return from_halves(small_floats_to_halves(piece.low[quad], i));
    }
    const uint32_t word = piece.low[2 * quad + i];
    return family() == Family::halves ? from_halves(word) : from_brain_floats(word);
  };
  return {pair(0).x, pair(0).y, pair(1).x, pair(1).y};
}

/// Calls `function(column, weights)` for each four columns of the piece of floats at `index`.
template <class Function>
SURI_DEVICE void for_float_quads(const Piece& piece, int index, Function function) {
#pragma unroll
  for (int quad = 0; quad < 4; ++quad) {
    if (4 * quad >= piece_columns()) break;
    function(index * piece_columns() + 4 * quad, quad_floats(piece, quad));
  }
}

}  // namespace suri::cuda
