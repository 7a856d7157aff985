#pragma once

// Formats with 256 weights a block, stored as indices of vectors in a fixed codebook. Each has a
// `split` into the fields of `Indexed`, from which its `unpack` and the CPU's layout are made.

#include <bit>
#include <cstring>

#include "quant/block.h"
#include "quant/codebooks.h"

namespace suri {

/// What a format does to the numbers that it finds in its codebook.
enum class Marks {
  /// They are magnitudes, and each has a sign bit.
  signs,
  /// The same, and each eight have an even number of negative signs, so the file stores seven.
  even_signs,
  /// They are -1, 0 or 1, and each eight move up or down by an eighth.
  moves,
  /// The same, and a group moves as one.
  group_moves,
};

template <int Vectors, int Groups>
struct Indexed {
  std::array<uint16_t, Vectors> indices;
  /// For each eight weights: a bit for each negative one, or 1 if they move down.
  std::array<uint8_t, 32> marks;
  /// A group's scale is twice this, plus one.
  std::array<uint8_t, Groups> halved_scales;
  Half d;
};

/// Eight codes at a time are worked out in one integer; no byte ever carries into its neighbour.
template <class Block>
void unpack_indexed(const Block& block, typename Block::Plain& __restrict out) {
  constexpr uint64_t kEveryByte = 0x0101010101010101;
  typename Block::Fields fields;
  block.split(fields);
  out.d = fields.d;
  for (size_t g = 0; g < out.scales.size(); ++g) out.scales[g] = 2 * fields.halved_scales[g] + 1;
  for (size_t i = 0; i < fields.marks.size(); ++i) {
    const auto entry = [&](size_t at) -> uint64_t { return Block::kCodebook[fields.indices[at]]; };
    uint64_t eight = fields.indices.size() == 32 ? entry(i) : entry(2 * i) | entry(2 * i + 1) << 32;
    if constexpr (Block::kMarks == Marks::moves || Block::kMarks == Marks::group_moves) {
      eight += 2 * kEveryByte * (1 - fields.marks[i]);
    } else {
      const uint64_t negative = eight & (kBitsAsBytes[fields.marks[i]] * 0xFF);
      eight += Block::kGeometry.zero * kEveryByte - 2 * negative;
    }
    std::memcpy(&out.codes[8 * i], &eight, sizeof eight);
  }
}

/// Seven sign bits, with the eighth that makes the number of negative weights even.
inline constexpr std::array<uint8_t, 128> kEvenSigns = [] {
  std::array<uint8_t, 128> signs{};
  for (unsigned bits = 0; bits < signs.size(); ++bits) {
    signs[bits] = bits | (std::popcount(bits) % 2) << 7;
  }
  return signs;
}();

template <size_t Count>
void take_adjacent_nibbles(const std::array<uint8_t, Count / 2>& bytes,
                           std::array<uint8_t, Count>& nibbles) {
  for (size_t i = 0; i < bytes.size(); ++i) {
    nibbles[2 * i] = bytes[i] & 15;
    nibbles[2 * i + 1] = bytes[i] >> 4;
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
struct SignsAndScale {
  std::array<uint8_t, 4> bytes;

  template <class Fields>
  void split(int group, Fields& out) const {
    const auto word = std::bit_cast<uint32_t>(bytes);
    out.halved_scales[group] = word >> 28;
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) out.marks[4 * group + i] = kEvenSigns[(word >> (7 * i)) & 127];
  }
};

struct BlockIQ2_XXS {
  static constexpr WeightType kType = WeightType::IQ2_XXS;
  static constexpr std::string_view kName = "IQ2_XXS";
  static constexpr Geometry kGeometry = codebook_geometry(32, 43, 0.125F);
  static constexpr const auto& kCodebook = kCodebookIq2Xxs;
  static constexpr Marks kMarks = Marks::even_signs;
  using Plain = Unpacked<256, 8>;
  using Fields = Indexed<32, 8>;

  struct Group {
    std::array<uint8_t, 4> indices;
    SignsAndScale signs_and_scale;
  };
  Half d;
  std::array<Group, 8> groups;

  void split(Fields& __restrict out) const {
    out.d = d;
    for (int g = 0; g < 8; ++g) {
      std::copy_n(groups[g].indices.begin(), 4, &out.indices[4 * g]);
      groups[g].signs_and_scale.split(g, out);
    }
  }
  void unpack(Plain& out) const { unpack_indexed(*this, out); }
};

struct BlockIQ2_XS {
  static constexpr WeightType kType = WeightType::IQ2_XS;
  static constexpr std::string_view kName = "IQ2_XS";
  static constexpr Geometry kGeometry = codebook_geometry(16, 43, 0.125F);
  static constexpr const auto& kCodebook = kCodebookIq2Xs;
  static constexpr Marks kMarks = Marks::even_signs;
  using Plain = Unpacked<256, 16>;
  using Fields = Indexed<32, 16>;

  Half d;
  std::array<uint16_t, 32> indices_and_signs;
  std::array<uint8_t, 8> scales;

  void split(Fields& __restrict out) const {
    out.d = d;
    take_adjacent_nibbles(scales, out.halved_scales);
    for (int i = 0; i < 32; ++i) out.indices[i] = indices_and_signs[i] & 511;
    for (int i = 0; i < 32; ++i) out.marks[i] = kEvenSigns[indices_and_signs[i] >> 9];
  }
  void unpack(Plain& out) const { unpack_indexed(*this, out); }
};

struct BlockIQ2_S {
  static constexpr WeightType kType = WeightType::IQ2_S;
  static constexpr std::string_view kName = "IQ2_S";
  static constexpr Geometry kGeometry = codebook_geometry(16, 43, 0.125F);
  static constexpr const auto& kCodebook = kCodebookIq2S;
  static constexpr Marks kMarks = Marks::signs;
  using Plain = Unpacked<256, 16>;
  using Fields = Indexed<32, 16>;

  Half d;
  std::array<uint8_t, 32> indices;
  std::array<uint8_t, 32> signs;
  std::array<uint8_t, 8> indices_high;
  std::array<uint8_t, 8> scales;

  void split(Fields& __restrict out) const {
    out.d = d;
    out.marks = signs;
    take_adjacent_nibbles(scales, out.halved_scales);
#pragma GCC unroll 32
    for (int i = 0; i < 32; ++i) {
      out.indices[i] = indices[i] | ((indices_high[i / 4] >> (i % 4 * 2)) & 3) << 8;
    }
  }
  void unpack(Plain& out) const { unpack_indexed(*this, out); }
};

struct BlockIQ3_XXS {
  static constexpr WeightType kType = WeightType::IQ3_XXS;
  static constexpr std::string_view kName = "IQ3_XXS";
  static constexpr Geometry kGeometry = codebook_geometry(32, 62, 0.25F);
  static constexpr const auto& kCodebook = kCodebookIq3Xxs;
  static constexpr Marks kMarks = Marks::even_signs;
  using Plain = Unpacked<256, 8>;
  using Fields = Indexed<64, 8>;

  Half d;
  std::array<uint8_t, 64> indices;
  std::array<SignsAndScale, 8> signs_and_scales;

  void split(Fields& __restrict out) const {
    out.d = d;
    for (int i = 0; i < 64; ++i) out.indices[i] = indices[i];
    for (int g = 0; g < 8; ++g) signs_and_scales[g].split(g, out);
  }
  void unpack(Plain& out) const { unpack_indexed(*this, out); }
};

struct BlockIQ3_S {
  static constexpr WeightType kType = WeightType::IQ3_S;
  static constexpr std::string_view kName = "IQ3_S";
  static constexpr Geometry kGeometry = codebook_geometry(32, 15, 1);
  static constexpr const auto& kCodebook = kCodebookIq3S;
  static constexpr Marks kMarks = Marks::signs;
  using Plain = Unpacked<256, 8>;
  using Fields = Indexed<64, 8>;

  Half d;
  std::array<uint8_t, 64> indices;
  std::array<uint8_t, 8> indices_high;
  std::array<uint8_t, 32> signs;
  std::array<uint8_t, 4> scales;

  void split(Fields& __restrict out) const {
    out.d = d;
    out.marks = signs;
    take_adjacent_nibbles(scales, out.halved_scales);
    std::array<uint8_t, 64> high;
    for (int g = 0; g < 8; ++g) std::memcpy(&high[8 * g], &kBitsAsBytes[indices_high[g]], 8);
    for (int i = 0; i < 64; ++i) out.indices[i] = indices[i] | high[i] << 8;
  }
  void unpack(Plain& out) const { unpack_indexed(*this, out); }
};

struct BlockIQ1_S {
  static constexpr WeightType kType = WeightType::IQ1_S;
  static constexpr std::string_view kName = "IQ1_S";
  static constexpr Geometry kGeometry = codebook_geometry(32, 9, 0.125F);
  static constexpr const auto& kCodebook = kCodebookIq1;
  static constexpr Marks kMarks = Marks::group_moves;
  using Plain = Unpacked<256, 8>;
  using Fields = Indexed<32, 8>;

  Half d;
  std::array<uint8_t, 32> indices;
  /// Three more bits for each of four indices, three of scale, and the direction of the move.
  std::array<uint16_t, 8> groups;

  void split(Fields& __restrict out) const {
    out.d = d;
    for (int g = 0; g < 8; ++g) out.halved_scales[g] = (groups[g] >> 12) & 7;
#pragma GCC unroll 32
    for (int i = 0; i < 32; ++i) {
      out.indices[i] = indices[i] | ((groups[i / 4] >> (i % 4 * 3)) & 7) << 8;
      out.marks[i] = groups[i / 4] >> 15;
    }
  }
  void unpack(Plain& out) const { unpack_indexed(*this, out); }
};

struct BlockIQ1_M {
  static constexpr WeightType kType = WeightType::IQ1_M;
  static constexpr std::string_view kName = "IQ1_M";
  static constexpr Geometry kGeometry = codebook_geometry(16, 9, 0.125F);
  static constexpr const auto& kCodebook = kCodebookIq1;
  static constexpr Marks kMarks = Marks::moves;
  using Plain = Unpacked<256, 16>;
  using Fields = Indexed<32, 16>;

  std::array<uint8_t, 32> indices;
  /// A nibble a vector: three more bits of its index, and the direction of the move.
  std::array<uint8_t, 16> indices_high;
  /// Four scales of three bits, and a nibble of the block's `d`.
  std::array<uint16_t, 4> scales;

  void split(Fields& __restrict out) const {
    out.d.bits = 0;
    for (int i = 0; i < 4; ++i) out.d.bits |= scales[i] >> 12 << (4 * i);
#pragma GCC unroll 16
    for (int g = 0; g < 16; ++g) out.halved_scales[g] = (scales[g / 4] >> (g % 4 * 3)) & 7;
    std::array<uint8_t, 32> nibbles;
    take_adjacent_nibbles(indices_high, nibbles);
    for (int i = 0; i < 32; ++i) {
      out.indices[i] = indices[i] | (nibbles[i] & 7) << 8;
      out.marks[i] = nibbles[i] >> 3;
    }
  }
  void unpack(Plain& out) const { unpack_indexed(*this, out); }
};

}  // namespace suri
