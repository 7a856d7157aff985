#pragma once

// Formats with one or two bits a weight, and one scale a block.

#include <cstring>

#include "quant/block.h"
#include "quant/blocks_k.h"

namespace suri {

/// Each of `Count` bytes is a fraction of 256, whose first `Digits` digits in base three are codes.
/// Digit `k` of byte `i` is code `Count * k + i`.
template <int Count, int Digits>
inline void take_trits(const std::array<uint8_t, Count>& bytes, uint8_t* __restrict codes) {
  std::array<uint8_t, Count> fractions = bytes;
  for (int digit = 0; digit < Digits; ++digit) {
    for (int i = 0; i < Count; ++i) {
      const auto tripled = static_cast<uint16_t>(3 * fractions[i]);
      codes[Count * digit + i] = static_cast<uint8_t>(tripled >> 8);
      fractions[i] = static_cast<uint8_t>(tripled);
    }
  }
}

struct BlockTQ1_0 {
  static constexpr WeightType kType = WeightType::TQ1_0;
  static constexpr std::string_view kName = "TQ1_0";
  static constexpr Geometry kGeometry{
      .values = 256, .group = 32, .bits = 2, .zero = 1, .has_trits = true};
  using Plain = Unpacked<256, 8>;

  std::array<uint8_t, 32> first_160;
  std::array<uint8_t, 16> next_80;
  std::array<uint8_t, 4> last_16;
  Half d;

  void unpack(Plain& __restrict out) const {
    out.d = d;
    take_trits<32, 5>(first_160, out.codes.data());
    take_trits<16, 5>(next_80, &out.codes[160]);
    take_trits<4, 4>(last_16, &out.codes[240]);
  }
};

struct BlockTQ2_0 {
  static constexpr WeightType kType = WeightType::TQ2_0;
  static constexpr std::string_view kName = "TQ2_0";
  static constexpr Geometry kGeometry{.values = 256, .group = 32, .bits = 2, .zero = 1};
  using Plain = Unpacked<256, 8>;

  std::array<uint8_t, 64> pairs;
  Half d;

  void unpack(Plain& out) const {
    out.d = d;
    take_bit_pairs(pairs, 0, out.codes.data());
  }
};

struct BlockQ1_0 {
  static constexpr WeightType kType = WeightType::Q1_0;
  static constexpr std::string_view kName = "Q1_0";
  static constexpr Geometry kGeometry{
      .values = 128, .group = 32, .bits = 1, .has_table = true, .table = {-1, 1}};
  using Plain = Unpacked<128, 4>;

  Half d;
  /// Eight consecutive codes a byte, the lowest bit first.
  std::array<uint8_t, 16> signs;

  void unpack(Plain& __restrict out) const {
    out.d = d;
    for (int i = 0; i < 16; ++i) std::memcpy(&out.codes[8 * i], &kBitsAsBytes[signs[i]], 8);
  }
};

struct BlockQ2_0 {
  static constexpr WeightType kType = WeightType::Q2_0;
  static constexpr std::string_view kName = "Q2_0";
  static constexpr Geometry kGeometry{.values = 64, .group = 32, .bits = 2, .zero = 1};
  using Plain = Unpacked<64, 2>;

  Half d;
  /// Four consecutive codes a byte, the lowest field first.
  std::array<uint8_t, 16> pairs;

  void unpack(Plain& __restrict out) const {
    out.d = d;
    for (int i = 0; i < 16; ++i) {
      for (int field = 0; field < 4; ++field)
        out.codes[4 * i + field] = (pairs[i] >> (2 * field)) & 3;
    }
  }
};

}  // namespace suri
