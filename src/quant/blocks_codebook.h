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

/// Writes eight codes, each `zero` plus or minus its magnitude.
inline void put_signed(uint64_t magnitudes, uint64_t negative, int zero, uint8_t* codes) {
  const uint64_t eight = zero * kEveryByte + magnitudes - 2 * (magnitudes & negative);
  std::memcpy(codes, &eight, 8);
}

/// Writes eight codes of an IQ1 format, whose weights are -1, 0 or 1, all moved by an eighth.
inline void put_ternary(int index, bool moved_down, uint8_t* codes) {
  const uint64_t eight = kCodebookIq1[index] + (moved_down ? 0 : 2 * kEveryByte);
  std::memcpy(codes, &eight, 8);
}

/// Every integer scale of these formats is an odd number, stored halved.
inline uint8_t odd_scale(uint32_t halved) { return static_cast<uint8_t>(2 * halved + 1); }

template <size_t Groups>
void take_odd_scales(const std::array<uint8_t, Groups / 2>& nibbles,
                     std::array<uint8_t, Groups>& scales) {
  for (size_t i = 0; i < nibbles.size(); ++i) {
    scales[2 * i] = odd_scale(nibbles[i] & 15);
    scales[2 * i + 1] = odd_scale(nibbles[i] >> 4);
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
    for (int g = 0; g < 8; ++g) {
      const auto word = std::bit_cast<uint32_t>(groups[g].signs_and_scale);
      out.scales[g] = odd_scale(word >> 28);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        put_signed(kCodebookIq2Xxs[groups[g].indices[i]], kEvenSignMasks[(word >> (7 * i)) & 127],
                   kGeometry.zero, &out.codes[32 * g + 8 * i]);
      }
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
#pragma GCC unroll 4
    for (int i = 0; i < 32; ++i) {
      const uint16_t word = indices_and_signs[i];
      put_signed(kCodebookIq2Xs[word & 511], kEvenSignMasks[word >> 9], kGeometry.zero,
                 &out.codes[8 * i]);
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
    for (int g = 0; g < 8; ++g) {
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const int index = indices[4 * g + i] | ((indices_high[g] >> (2 * i)) & 3) << 8;
        put_signed(kCodebookIq2S[index], kSignMasks[signs[4 * g + i]], kGeometry.zero,
                   &out.codes[32 * g + 8 * i]);
      }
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
    for (int g = 0; g < 8; ++g) {
      const auto word = std::bit_cast<uint32_t>(signs_and_scales[g]);
      out.scales[g] = odd_scale(word >> 28);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        const uint8_t* pair = &indices[8 * g + 2 * i];
        put_signed(kCodebookIq3Xxs[pair[0]] | uint64_t{kCodebookIq3Xxs[pair[1]]} << 32,
                   kEvenSignMasks[(word >> (7 * i)) & 127], kGeometry.zero,
                   &out.codes[32 * g + 8 * i]);
      }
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
    for (int g = 0; g < 8; ++g) {
      const auto vector = [&](int i) -> uint64_t {
        return kCodebookIq3S[indices[8 * g + i] | ((indices_high[g] >> i) & 1) << 8];
      };
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        put_signed(vector(2 * i) | vector(2 * i + 1) << 32, kSignMasks[signs[4 * g + i]],
                   kGeometry.zero, &out.codes[32 * g + 8 * i]);
      }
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
    for (int g = 0; g < 8; ++g) {
      const uint16_t word = groups[g];
      out.scales[g] = odd_scale((word >> 12) & 7);
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        put_ternary(indices[4 * g + i] | ((word >> (3 * i)) & 7) << 8, (word >> 15) != 0,
                    &out.codes[32 * g + 8 * i]);
      }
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
#pragma GCC unroll 4
    for (int g = 0; g < 16; ++g) {
      out.scales[g] = odd_scale((scales[g / 4] >> (g % 4 * 3)) & 7);
#pragma GCC unroll 2
      for (int i = 0; i < 2; ++i) {
        const int nibble = indices_high[g] >> (4 * i);
        put_ternary(indices[2 * g + i] | (nibble & 7) << 8, (nibble & 8) != 0,
                    &out.codes[16 * g + 8 * i]);
      }
    }
  }
};

}  // namespace suri
