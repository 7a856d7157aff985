#pragma once

// Formats with 256 weights a block, stored as indices of vectors in a fixed codebook. Eight codes
// at a time are worked out in the bytes of one integer; no byte ever carries into its neighbour.

#include <bit>
#include <cstring>

#include "quant/block.h"
#include "quant/codebooks.h"

namespace suri {

inline constexpr uint64_t kEveryByte = 0x0101010101010101;

/// Byte masks for eight sign bits.
inline constexpr std::array<uint64_t, 256> kSignMasks = [] {
  std::array<uint64_t, 256> masks{};
  for (size_t bits = 0; bits < masks.size(); ++bits) masks[bits] = kBitsAsBytes[bits] * 0xFF;
  return masks;
}();

/// Byte masks for seven sign bits; the eighth makes the number of negative weights even.
inline constexpr std::array<uint64_t, 128> kEvenSignMasks = [] {
  std::array<uint64_t, 128> masks{};
  for (unsigned bits = 0; bits < masks.size(); ++bits) {
    masks[bits] = kSignMasks[bits | (std::popcount(bits) % 2) << 7];
  }
  return masks;
}();

/// 32 codes. Left to itself, a compiler vectorises the indices too, which costs more than it saves.
using FourVectors = uint64_t __attribute__((vector_size(32)));

/// Writes 32 codes, each `zero` plus or minus its magnitude. The functions take 0 to 3, and give
/// eight magnitudes and the mask of the negative ones.
template <class Magnitudes, class Negative>
void put_signed(int zero, uint8_t* codes, const Magnitudes& magnitudes, const Negative& negative) {
  const FourVectors sizes = {magnitudes(0), magnitudes(1), magnitudes(2), magnitudes(3)};
  const FourVectors masks = {negative(0), negative(1), negative(2), negative(3)};
  const FourVectors all = zero * kEveryByte + sizes - 2 * (sizes & masks);
  std::memcpy(codes, &all, sizeof all);
}

/// Writes 32 codes of an IQ1 format, whose weights are -1, 0 or 1, all moved by an eighth. The
/// functions take 0 to 3, and give an index and whether that vector moves down.
template <class Index, class Down>
void put_ternary(uint8_t* codes, const Index& index, const Down& down) {
  const auto eight = [&](int i) {
    return kCodebookIq1[index(i)] + ((uint64_t{down(i)} - 1) & (2 * kEveryByte));
  };
  const FourVectors all = {eight(0), eight(1), eight(2), eight(3)};
  std::memcpy(codes, &all, sizeof all);
}

/// Every integer scale of these formats is an odd number, stored halved.
inline uint8_t odd_scale(uint32_t halved) { return static_cast<uint8_t>(2 * halved + 1); }

template <size_t Groups>
void take_odd_scales(const std::array<uint8_t, Groups / 2>& nibbles,
                     std::array<uint8_t, Groups>& scales) {
#pragma GCC unroll 2
  for (size_t first = 0; first < Groups; first += 8) {
    uint32_t packed = 0;
    std::memcpy(&packed, &nibbles[first / 2], sizeof packed);
    uint64_t eight = (packed | uint64_t{packed} << 16) & 0x0000FFFF0000FFFF;
    eight = (eight | eight << 8) & 0x00FF00FF00FF00FF;
    eight = 2 * ((eight | eight << 4) & 15 * kEveryByte) + kEveryByte;
    std::memcpy(&scales[first], &eight, sizeof eight);
  }
}

constexpr Geometry codebook_geometry(int group, int largest_level, float unit) {
  return {.values = 256,
          .group = group,
          .bits = 8,
          .zero = largest_level,
          .scale_bits = 8,
          .unit = unit,
          .has_codebook = true};
}

/// Four runs of seven sign bits, and a halved scale in the top four bits.
using SignsAndScale = std::array<uint8_t, 4>;

struct BlockIQ2_XXS {
  static constexpr WeightType kType = WeightType::IQ2_XXS;
  static constexpr std::string_view kName = "IQ2_XXS";
  static constexpr Geometry kGeometry = codebook_geometry(32, 43, 0.125F);
  using Plain = Unpacked<256, 8>;

  struct Group {
    std::array<uint8_t, 4> indices;
    SignsAndScale signs_and_scale;
  };
  Half d;
  std::array<Group, 8> groups;

  void unpack(Plain& __restrict out) const {
    out.d = d;
#pragma GCC unroll 8
    for (int g = 0; g < 8; ++g) {
      const auto word = std::bit_cast<uint32_t>(groups[g].signs_and_scale);
      out.scales[g] = odd_scale(word >> 28);
      put_signed(
          kGeometry.zero, &out.codes[32 * g],
          [&](int i) { return kCodebookIq2Xxs[groups[g].indices[i]]; },
          [&](int i) { return kEvenSignMasks[(word >> (7 * i)) & 127]; });
    }
  }
};

struct BlockIQ2_XS {
  static constexpr WeightType kType = WeightType::IQ2_XS;
  static constexpr std::string_view kName = "IQ2_XS";
  static constexpr Geometry kGeometry = codebook_geometry(16, 43, 0.125F);
  using Plain = Unpacked<256, 16>;

  Half d;
  std::array<uint16_t, 32> indices_and_signs;
  std::array<uint8_t, 8> scales;

  void unpack(Plain& __restrict out) const {
    out.d = d;
    take_odd_scales(scales, out.scales);
#pragma GCC unroll 8
    for (int g = 0; g < 8; ++g) {
      const uint16_t* words = &indices_and_signs[4 * g];
      put_signed(
          kGeometry.zero, &out.codes[32 * g], [&](int i) { return kCodebookIq2Xs[words[i] & 511]; },
          [&](int i) { return kEvenSignMasks[words[i] >> 9]; });
    }
  }
};

struct BlockIQ2_S {
  static constexpr WeightType kType = WeightType::IQ2_S;
  static constexpr std::string_view kName = "IQ2_S";
  static constexpr Geometry kGeometry = codebook_geometry(16, 43, 0.125F);
  using Plain = Unpacked<256, 16>;

  Half d;
  std::array<uint8_t, 32> indices;
  std::array<uint8_t, 32> signs;
  std::array<uint8_t, 8> indices_high;
  std::array<uint8_t, 8> scales;

  void unpack(Plain& __restrict out) const {
    out.d = d;
    take_odd_scales(scales, out.scales);
#pragma GCC unroll 8
    for (int g = 0; g < 8; ++g) {
      const auto vector = [&](int i) {
        return kCodebookIq2S[indices[4 * g + i] | ((indices_high[g] >> (2 * i)) & 3) << 8];
      };
      put_signed(kGeometry.zero, &out.codes[32 * g], vector,
                 [&](int i) { return kSignMasks[signs[4 * g + i]]; });
    }
  }
};

struct BlockIQ3_XXS {
  static constexpr WeightType kType = WeightType::IQ3_XXS;
  static constexpr std::string_view kName = "IQ3_XXS";
  static constexpr Geometry kGeometry = codebook_geometry(32, 62, 0.25F);
  using Plain = Unpacked<256, 8>;

  Half d;
  std::array<uint8_t, 64> indices;
  std::array<SignsAndScale, 8> signs_and_scales;

  void unpack(Plain& __restrict out) const {
    out.d = d;
#pragma GCC unroll 8
    for (int g = 0; g < 8; ++g) {
      const auto word = std::bit_cast<uint32_t>(signs_and_scales[g]);
      const auto four = [&](int i) -> uint64_t { return kCodebookIq3Xxs[indices[8 * g + i]]; };
      out.scales[g] = odd_scale(word >> 28);
      put_signed(
          kGeometry.zero, &out.codes[32 * g],
          [&](int i) { return four(2 * i) | four(2 * i + 1) << 32; },
          [&](int i) { return kEvenSignMasks[(word >> (7 * i)) & 127]; });
    }
  }
};

struct BlockIQ3_S {
  static constexpr WeightType kType = WeightType::IQ3_S;
  static constexpr std::string_view kName = "IQ3_S";
  static constexpr Geometry kGeometry = codebook_geometry(32, 15, 1);
  using Plain = Unpacked<256, 8>;

  Half d;
  std::array<uint8_t, 64> indices;
  std::array<uint8_t, 8> indices_high;
  std::array<uint8_t, 32> signs;
  std::array<uint8_t, 4> scales;

  void unpack(Plain& __restrict out) const {
    out.d = d;
    take_odd_scales(scales, out.scales);
#pragma GCC unroll 8
    for (int g = 0; g < 8; ++g) {
      const auto four = [&](int i) -> uint64_t {
        return kCodebookIq3S[indices[8 * g + i] | ((indices_high[g] >> i) & 1) << 8];
      };
      put_signed(
          kGeometry.zero, &out.codes[32 * g],
          [&](int i) { return four(2 * i) | four(2 * i + 1) << 32; },
          [&](int i) { return kSignMasks[signs[4 * g + i]]; });
    }
  }
};

struct BlockIQ1_S {
  static constexpr WeightType kType = WeightType::IQ1_S;
  static constexpr std::string_view kName = "IQ1_S";
  static constexpr Geometry kGeometry = codebook_geometry(32, 9, 0.125F);
  using Plain = Unpacked<256, 8>;

  Half d;
  std::array<uint8_t, 32> indices;
  /// Three more bits for each of four indices, three of scale, and the direction of the move.
  std::array<uint16_t, 8> groups;

  void unpack(Plain& __restrict out) const {
    out.d = d;
#pragma GCC unroll 8
    for (int g = 0; g < 8; ++g) {
      const uint16_t word = groups[g];
      out.scales[g] = odd_scale((word >> 12) & 7);
      put_ternary(
          &out.codes[32 * g],
          [&](int i) { return indices[4 * g + i] | ((word >> (3 * i)) & 7) << 8; },
          [&](int /*i*/) { return (word >> 15) != 0; });
    }
  }
};

struct BlockIQ1_M {
  static constexpr WeightType kType = WeightType::IQ1_M;
  static constexpr std::string_view kName = "IQ1_M";
  static constexpr Geometry kGeometry = codebook_geometry(16, 9, 0.125F);
  using Plain = Unpacked<256, 16>;

  std::array<uint8_t, 32> indices;
  /// A nibble a vector: three more bits of its index, and the direction of the move.
  std::array<uint8_t, 16> indices_high;
  /// Four scales of three bits, and a nibble of the block's `d`.
  std::array<uint16_t, 4> scales;

  void unpack(Plain& __restrict out) const {
    out.d.bits = 0;
    for (int i = 0; i < 4; ++i) out.d.bits |= scales[i] >> 12 << (4 * i);
#pragma GCC unroll 8
    for (int g = 0; g < 8; ++g) {
      const int two_scales = scales[g / 2] >> (g % 2 * 6);
      out.scales[2 * g] = odd_scale(two_scales & 7);
      out.scales[2 * g + 1] = odd_scale((two_scales >> 3) & 7);
      const auto nibble = [&](int i) { return indices_high[2 * g + i / 2] >> (i % 2 * 4); };
      put_ternary(
          &out.codes[32 * g], [&](int i) { return indices[4 * g + i] | (nibble(i) & 7) << 8; },
          [&](int i) { return (nibble(i) & 8) != 0; });
    }
  }
};

}  // namespace suri
