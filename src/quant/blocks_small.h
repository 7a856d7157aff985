#pragma once

// Formats with 32 or 64 weights a block, four bits or more each, and no integer scales.

#include <cstring>

#include "quant/block.h"

namespace suri {

/// Adds bit `i` of `high` to code `i`, as its fifth bit.
inline void take_fifth_bits(const std::array<uint8_t, 4>& high, uint8_t* codes) {
  for (size_t i = 0; i < high.size(); ++i) {
    uint64_t eight = 0;
    std::memcpy(&eight, codes + 8 * i, 8);
    eight |= kBitsAsBytes[high[i]] << 4;
    std::memcpy(codes + 8 * i, &eight, 8);
  }
}

inline Half negated(Half value) { return {static_cast<uint16_t>(value.bits ^ 0x8000)}; }

struct BlockQ4_0 {
  static constexpr WeightType kType = WeightType::Q4_0;
  static constexpr std::string_view kName = "Q4_0";
  static constexpr Geometry kGeometry{.values = 32, .group = 32, .bits = 4, .zero = 8};
  using Plain = Unpacked<32, 1>;

  Half d;
  std::array<uint8_t, 16> nibbles;

  void unpack(Plain& out) const {
    out.d = d;
    take_nibbles<16>(nibbles.data(), out.codes.data());
  }
};

struct BlockQ4_1 {
  static constexpr WeightType kType = WeightType::Q4_1;
  static constexpr std::string_view kName = "Q4_1";
  static constexpr Geometry kGeometry{.values = 32, .group = 32, .bits = 4, .has_min = true};
  using Plain = Unpacked<32, 1>;

  Half d;
  Half lowest;
  std::array<uint8_t, 16> nibbles;

  void unpack(Plain& out) const {
    out.d = d;
    out.dmin = negated(lowest);
    take_nibbles<16>(nibbles.data(), out.codes.data());
  }
};

struct BlockQ5_0 {
  static constexpr WeightType kType = WeightType::Q5_0;
  static constexpr std::string_view kName = "Q5_0";
  static constexpr Geometry kGeometry{.values = 32, .group = 32, .bits = 5, .zero = 16};
  using Plain = Unpacked<32, 1>;

  Half d;
  std::array<uint8_t, 4> high;
  std::array<uint8_t, 16> nibbles;

  void unpack(Plain& out) const {
    out.d = d;
    take_nibbles<16>(nibbles.data(), out.codes.data());
    take_fifth_bits(high, out.codes.data());
  }
};

struct BlockQ5_1 {
  static constexpr WeightType kType = WeightType::Q5_1;
  static constexpr std::string_view kName = "Q5_1";
  static constexpr Geometry kGeometry{.values = 32, .group = 32, .bits = 5, .has_min = true};
  using Plain = Unpacked<32, 1>;

  Half d;
  Half lowest;
  std::array<uint8_t, 4> high;
  std::array<uint8_t, 16> nibbles;

  void unpack(Plain& out) const {
    out.d = d;
    out.dmin = negated(lowest);
    take_nibbles<16>(nibbles.data(), out.codes.data());
    take_fifth_bits(high, out.codes.data());
  }
};

struct BlockQ8_0 {
  static constexpr WeightType kType = WeightType::Q8_0;
  static constexpr std::string_view kName = "Q8_0";
  static constexpr Geometry kGeometry{.values = 32, .group = 32, .bits = 8, .zero = 128};
  using Plain = Unpacked<32, 1>;

  Half d;
  std::array<int8_t, 32> levels;

  void unpack(Plain& __restrict out) const {
    out.d = d;
    for (int i = 0; i < 32; ++i) out.codes[i] = static_cast<uint8_t>(levels[i] + 128);
  }
};

inline constexpr std::array<int8_t, 16> kNonLinearLevels = {
    -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

struct BlockIQ4_NL {
  static constexpr WeightType kType = WeightType::IQ4_NL;
  static constexpr std::string_view kName = "IQ4_NL";
  static constexpr Geometry kGeometry{
      .values = 32, .group = 32, .bits = 4, .has_table = true, .table = kNonLinearLevels};
  using Plain = Unpacked<32, 1>;

  Half d;
  std::array<uint8_t, 16> nibbles;

  void unpack(Plain& out) const {
    out.d = d;
    take_nibbles<16>(nibbles.data(), out.codes.data());
  }
};

/// The E2M1 floats, doubled to make them integers.
inline constexpr std::array<int8_t, 16> kDoubledFloat4Levels = {0, 1,  2,  3,  4,  6,  8,  12,
                                                                0, -1, -2, -3, -4, -6, -8, -12};

struct BlockMXFP4 {
  static constexpr WeightType kType = WeightType::MXFP4;
  static constexpr std::string_view kName = "MXFP4";
  static constexpr Geometry kGeometry{.values = 32,
                                      .group = 32,
                                      .bits = 4,
                                      .has_table = true,
                                      .table = kDoubledFloat4Levels,
                                      .unit = 0.5F};
  using Plain = Unpacked<32, 1, PowerOfTwo>;

  PowerOfTwo d;
  std::array<uint8_t, 16> nibbles;

  void unpack(Plain& out) const {
    out.d = d;
    take_nibbles<16>(nibbles.data(), out.codes.data());
  }
};

struct BlockNVFP4 {
  static constexpr WeightType kType = WeightType::NVFP4;
  static constexpr std::string_view kName = "NVFP4";
  static constexpr Geometry kGeometry{.values = 64,
                                      .group = 16,
                                      .bits = 4,
                                      .has_table = true,
                                      .table = kDoubledFloat4Levels,
                                      .unit = 0.5F,
                                      .has_group_d = true};
  using Plain = Unpacked<64, 4, std::array<Float8, 4>>;

  std::array<Float8, 4> d;
  std::array<uint8_t, 32> nibbles;

  void unpack(Plain& __restrict out) const {
    for (int g = 0; g < 4; ++g) {
      // These scales are unsigned, and NaN stands for zero.
      out.d[g].bits = d[g].is_nan() ? 0 : d[g].bits & 0x7F;
      take_nibbles<8>(&nibbles[8 * g], &out.codes[16 * g]);
    }
  }
};

}  // namespace suri
