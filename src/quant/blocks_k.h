#pragma once

// Formats with 256 weights a block, and an integer scale for each group of 16 or 32.

#include "quant/block.h"
#include "quant/blocks_small.h"

namespace suri {

/// 64 bytes of two-bit fields: each run of 32 bytes holds 128 codes, the lowest fields first.
inline void take_bit_pairs(const std::array<uint8_t, 64>& bytes, int to, uint8_t* codes) {
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i) take_field<32>(&bytes[i / 4 * 32], i % 4 * 2, 2, to, codes + 32 * i);
}

/// Bit `k` of byte `i` belongs to code `32 * k + i`.
inline void take_single_bits(const std::array<uint8_t, 32>& bytes, int to, uint8_t* codes) {
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i) take_field<32>(bytes.data(), i, 1, to, codes + 32 * i);
}

/// Eight six-bit scales and mins. The first four of each are whole in bytes 0-7; the others have
/// their low halves in bytes 8-11 and their top bits above the first four.
inline void take_scales_and_mins(const std::array<uint8_t, 12>& bytes, Unpacked<256, 8>& out) {
  for (int i = 0; i < 4; ++i) {
    out.scales[i] = bytes[i] & 63;
    out.mins[i] = bytes[i + 4] & 63;
    out.scales[i + 4] = (bytes[i + 8] & 15) | (bytes[i] >> 6 << 4);
    out.mins[i + 4] = (bytes[i + 8] >> 4) | (bytes[i + 4] >> 6 << 4);
  }
}

struct BlockQ2_K {
  static constexpr WeightType kType = WeightType::Q2_K;
  static constexpr std::string_view kName = "Q2_K";
  static constexpr Geometry kGeometry{
      .values = 256, .group = 16, .bits = 2, .scale_bits = 4, .has_min = true};
  using Plain = Unpacked<256, 16>;

  std::array<uint8_t, 16> scales_and_mins;
  std::array<uint8_t, 64> pairs;
  Half d;
  Half dmin;

  void unpack(Plain& out) const {
    out.d = d;
    out.dmin = dmin;
    take_field<16>(scales_and_mins.data(), 0, 4, 0, out.scales.data());
    take_field<16>(scales_and_mins.data(), 4, 4, 0, out.mins.data());
    take_bit_pairs(pairs, 0, out.codes.data());
  }
};

struct BlockQ3_K {
  static constexpr WeightType kType = WeightType::Q3_K;
  static constexpr std::string_view kName = "Q3_K";
  static constexpr Geometry kGeometry{
      .values = 256, .group = 16, .bits = 3, .zero = 4, .scale_bits = 6, .scale_zero = 32};
  using Plain = Unpacked<256, 16>;

  std::array<uint8_t, 32> high;
  std::array<uint8_t, 64> pairs;
  std::array<uint8_t, 8> scales_low;
  std::array<uint8_t, 4> scales_high;
  Half d;

  void unpack(Plain& out) const {
    out.d = d;
    take_nibbles<8>(scales_low.data(), out.scales.data());
    for (int i = 0; i < 4; ++i) take_field<4>(scales_high.data(), 2 * i, 2, 4, &out.scales[4 * i]);
    take_bit_pairs(pairs, 0, out.codes.data());
    take_single_bits(high, 2, out.codes.data());
  }
};

struct BlockQ4_K {
  static constexpr WeightType kType = WeightType::Q4_K;
  static constexpr std::string_view kName = "Q4_K";
  static constexpr Geometry kGeometry{
      .values = 256, .group = 32, .bits = 4, .scale_bits = 6, .has_min = true};
  using Plain = Unpacked<256, 8>;

  Half d;
  Half dmin;
  std::array<uint8_t, 12> scales_and_mins;
  std::array<uint8_t, 128> nibbles;

  void unpack(Plain& out) const {
    out.d = d;
    out.dmin = dmin;
    take_scales_and_mins(scales_and_mins, out);
    for (int i = 0; i < 4; ++i) take_nibbles<32>(&nibbles[32 * i], &out.codes[64 * i]);
  }
};

struct BlockQ5_K {
  static constexpr WeightType kType = WeightType::Q5_K;
  static constexpr std::string_view kName = "Q5_K";
  static constexpr Geometry kGeometry{
      .values = 256, .group = 32, .bits = 5, .scale_bits = 6, .has_min = true};
  using Plain = Unpacked<256, 8>;

  Half d;
  Half dmin;
  std::array<uint8_t, 12> scales_and_mins;
  std::array<uint8_t, 32> high;
  std::array<uint8_t, 128> nibbles;

  void unpack(Plain& out) const {
    out.d = d;
    out.dmin = dmin;
    take_scales_and_mins(scales_and_mins, out);
    for (int i = 0; i < 4; ++i) take_nibbles<32>(&nibbles[32 * i], &out.codes[64 * i]);
    take_single_bits(high, 4, out.codes.data());
  }
};

struct BlockQ6_K {
  static constexpr WeightType kType = WeightType::Q6_K;
  static constexpr std::string_view kName = "Q6_K";
  static constexpr Geometry kGeometry{
      .values = 256, .group = 16, .bits = 6, .zero = 32, .scale_bits = 8, .scale_zero = 128};
  using Plain = Unpacked<256, 16>;

  std::array<uint8_t, 128> nibbles;
  std::array<uint8_t, 64> high;
  std::array<int8_t, 16> scales;
  Half d;

  void unpack(Plain& __restrict out) const {
    out.d = d;
    for (int i = 0; i < 16; ++i) out.scales[i] = static_cast<uint8_t>(scales[i] + 128);
    for (int i = 0; i < 2; ++i) take_nibbles<64>(&nibbles[64 * i], &out.codes[128 * i]);
    take_bit_pairs(high, 4, out.codes.data());
  }
};

struct BlockIQ4_XS {
  static constexpr WeightType kType = WeightType::IQ4_XS;
  static constexpr std::string_view kName = "IQ4_XS";
  static constexpr Geometry kGeometry{.values = 256,
                                      .group = 32,
                                      .bits = 4,
                                      .has_table = true,
                                      .table = kNonLinearLevels,
                                      .scale_bits = 6,
                                      .scale_zero = 32};
  using Plain = Unpacked<256, 8>;

  Half d;
  uint16_t scales_high;
  std::array<uint8_t, 4> scales_low;
  std::array<uint8_t, 128> nibbles;

  void unpack(Plain& out) const {
    out.d = d;
    for (int i = 0; i < 8; ++i) {
      out.scales[i] = ((scales_low[i / 2] >> (i % 2 * 4)) & 15) | ((scales_high >> (2 * i)) & 3)
                                                                      << 4;
      take_nibbles<16>(&nibbles[16 * i], &out.codes[32 * i]);
    }
  }
};

}  // namespace suri
