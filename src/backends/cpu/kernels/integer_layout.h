#pragma once

// The compute layout of a quantized format, derived from its `Geometry`.
//
// A vector of bytes holds four consecutive numbers for each row of a part: one 32-bit lane a row.
// Codes and integer scales are both kept that way, in as many bits as the file gives them.

#include "backends/cpu/kernels/math.h"

namespace suri::cpu::SURI_ISA {

/// Numbers in one lane of a vector of bytes.
inline constexpr int kQuad = 4;
/// Columns that are unpacked and multiplied together, and the vectors that one part of a strip
/// needs.
inline constexpr int kChunkColumns = 32;
inline constexpr int kChunkSteps = kChunkColumns / kQuad;
/// A panel is the columns of a strip that are unpacked once for all tokens.
inline constexpr int kPanelColumns = 256;
/// An input's levels lie within plus and minus this.
inline constexpr int kLargestInput = 127;

/// `Count` vectors of `Bits`-bit numbers, as a plane of low fields and, for 3, 5 and 6 bits, a
/// plane of high ones. Each plane is unpacked with a shift and a mask.
template <int Bits, int Count>
class Planes {
 public:
  SURI_INLINE Bytes get(int index) const {
    Shorts value = field<kLowBits>(0, index, 0);
    if constexpr (kHighBits > 0) value |= field<kHighBits>(kLowVectors, index, kLowBits);
    return as<Bytes>(value);
  }

  SURI_INLINE void set(const std::array<Ints, Count>& vectors) {
    put_plane<kLowBits>(vectors, 0, 0);
    if constexpr (kHighBits > 0) put_plane<kHighBits>(vectors, kLowVectors, kLowBits);
  }

 private:
  static constexpr int kLowBits = std::bit_floor(unsigned{Bits});
  static constexpr int kHighBits = Bits - kLowBits;
  static constexpr int kLowVectors = Count * kLowBits / 8;
  static_assert(Count * kLowBits % 8 == 0 && Count * kHighBits % 8 == 0);

  /// `Width` bits of each byte move from bit `from` to bit `to`, and the rest are cleared.
  template <int Width>
  SURI_INLINE static Shorts move_field(Shorts x, int from, int to) {
    if constexpr (Width == 8) return x;
    const auto mask = static_cast<uint16_t>(0x0101 * ((1 << Width) - 1) << to);
    return (from > to ? x >> (from - to) : x << (to - from)) & mask;
  }

  template <int Width>
  SURI_INLINE Shorts field(int plane, int index, int to) const {
    const auto packed = load<Shorts>(&bytes_[sizeof(Bytes) * (plane + index * Width / 8)]);
    return move_field<Width>(packed, index * Width % 8, to);
  }

  template <int Width>
  SURI_INLINE void put_plane(const std::array<Ints, Count>& vectors, int plane, int from) {
    Shorts packed{};
    SURI_UNROLL
    for (int index = 0; index < Count; ++index) {
      packed |= move_field<Width>(as<Shorts>(vectors[index]), from, index * Width % 8);
      if ((index + 1) * Width % 8 != 0) continue;
      store(&bytes_[sizeof(Bytes) * (plane + index * Width / 8)], packed);
      packed = Shorts{};
    }
  }

  std::array<uint8_t, sizeof(Bytes) * Count * Bits / 8> bytes_;
};

/// The codes of one chunk of a strip.
template <int Bits>
using Chunk = std::array<Planes<Bits, kChunkSteps>, kParts>;

struct Nothing {};
template <bool Present, class T>
using OnlyIf = std::conditional_t<Present, T, Nothing>;

/// One block of each of a strip's rows.
template <class Block>
struct PackedBlock {
  static constexpr Geometry kGeometry = Block::kGeometry;
  static constexpr bool kHasScales = kGeometry.scale_bits > 0;
  static constexpr int kChunks = kGeometry.values / kChunkColumns;
  /// A part's vectors of scales, and of scales and mins together.
  static constexpr int kScaleQuads = kGeometry.groups() / kQuad;
  static constexpr int kFactorQuads = kScaleQuads * (kGeometry.has_min ? 2 : 1);

  using Plain = typename Block::Plain;
  using FactorPlanes = Planes<kHasScales ? kGeometry.scale_bits : 8, kParts * kFactorQuads>;

  std::array<decltype(Plain::d), kStripRows> d;
  [[no_unique_address]] OnlyIf<kGeometry.has_min, std::array<Half, kStripRows>> dmin;
  [[no_unique_address]] OnlyIf<kHasScales, FactorPlanes> factors;
  std::array<Chunk<kGeometry.bits>, kChunks> chunks;

  void set(const std::array<Plain, kStripRows>& rows) {
    for (int row = 0; row < kStripRows; ++row) {
      d[row] = rows[row].d;
      if constexpr (kGeometry.has_min) dmin[row] = rows[row].dmin;
    }
    if constexpr (kHasScales) {
      std::array<Ints, kParts * kFactorQuads> quads;
      for (int row = 0; row < kStripRows; ++row) {
        SURI_UNROLL
        for (int quad = 0; quad < kFactorQuads; ++quad) {
          const auto& numbers = quad < kScaleQuads ? rows[row].scales : rows[row].mins;
          quads[row / kLanes * kFactorQuads + quad][row % kLanes] =
              load<int32_t>(&numbers[quad % kScaleQuads * kQuad]);
        }
      }
      factors.set(quads);
    }
    for (int i = 0; i < kChunks * kParts; ++i) {
      const int chunk = i / kParts;
      const int part = i % kParts;
      std::array<Ints, kChunkSteps> steps;
      SURI_UNROLL
      for (int first = 0; first < kChunkSteps; first += kLanes) {
        std::array<Ints, kLanes> square;
        SURI_UNROLL
        for (int lane = 0; lane < kLanes; ++lane) {
          square[lane] =
              load<Ints>(&rows[part * kLanes + lane].codes[chunk * kChunkColumns + first * kQuad]);
        }
        transpose(square);
        SURI_UNROLL
        for (int lane = 0; lane < kLanes; ++lane) steps[first + lane] = square[lane];
      }
      chunks[chunk][part].set(steps);
    }
  }

  Plain get(int row) const {
    const int part = row / kLanes;
    const int lane = row % kLanes;
    Plain plain{};
    plain.d = d[row];
    if constexpr (kGeometry.has_min) plain.dmin = dmin[row];
    if constexpr (kHasScales) {
      for (int quad = 0; quad < kFactorQuads; ++quad) {
        auto& numbers = quad < kScaleQuads ? plain.scales : plain.mins;
        const auto vector = as<Ints>(factors.get(part * kFactorQuads + quad));
        store<int32_t>(&numbers[quad % kScaleQuads * kQuad], vector[lane]);
      }
    }
    for (int step = 0; step < kChunks * kChunkSteps; ++step) {
      const auto vector = as<Ints>(chunks[step / kChunkSteps][part].get(step % kChunkSteps));
      store<int32_t>(&plain.codes[step * kQuad], vector[lane]);
    }
    return plain;
  }
};

}  // namespace suri::cpu::SURI_ISA
