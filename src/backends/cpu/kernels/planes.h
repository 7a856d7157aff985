#pragma once

// How small numbers lie in a quantized strip.
//
// A vector of bytes holds four consecutive numbers for each row of a part: one 32-bit lane a row.
// Codes and integer scales are both kept that way, in as many bits as the file gives them.

#include "backends/cpu/kernels/math.h"

namespace suri::cpu::SURI_ISA {

/// Numbers in one lane of a vector of bytes. A step is that many columns.
inline constexpr int kQuad = 4;
/// A chunk is the columns that are unpacked and multiplied together.
inline constexpr int kChunkColumns = 32;
inline constexpr int kChunkSteps = kChunkColumns / kQuad;

struct Nothing {};
template <bool Present, class T>
using OnlyIf = std::conditional_t<Present, T, Nothing>;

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

/// The 32 bytes at `bytes_of(row)`, for each row of a part, as eight vectors with a lane for each
/// row.
template <class BytesOf>
SURI_INLINE std::array<Ints, kChunkSteps> interleave_rows(int part, const BytesOf& bytes_of) {
  std::array<Ints, kChunkSteps> steps;
  SURI_UNROLL
  for (int first = 0; first < kChunkSteps; first += kSquareSide) {
    std::array<Ints, kSquareSide> square;
    SURI_UNROLL
    for (int i = 0; i < kSquareSide; ++i) {
      square[i] = load_squares([&](int lane) SURI_INLINE_LAMBDA {
        return static_cast<const uint8_t*>(bytes_of(part * kLanes + lane + i)) + first * kQuad;
      });
    }
    transpose(square);
    SURI_UNROLL
    for (int i = 0; i < kSquareSide; ++i) steps[first + i] = square[i];
  }
  return steps;
}

}  // namespace suri::cpu::SURI_ISA
