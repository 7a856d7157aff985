#pragma once

#include <bit>
#include <cstdint>

namespace suri {

/// IEEE 754 binary16.
struct Half {
  uint16_t bits;

  static constexpr float kMax = 65504;

  /// Rounds to nearest, ties to even.
  static Half from(float value) {
    const auto all = std::bit_cast<uint32_t>(value);
    const uint32_t sign = (all >> 16) & 0x8000;
    const uint32_t magnitude = all & 0x7FFFFFFF;
    uint32_t rounded = 0;
    if (magnitude >= 0x47800000) {  // 65536, infinity or NaN
      rounded = magnitude > 0x7F800000 ? 0x7E00 : 0x7C00;
    } else if (magnitude < 0x38800000) {
      // Subnormal: floats near 0.5 are 2^-24 apart, so this addition does the rounding.
      rounded = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3F000000;
    } else {
      rounded = (magnitude - 0x38000000 + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
    }
    return {static_cast<uint16_t>(sign | rounded)};
  }

  float value() const {
    const uint32_t sign = (bits & 0x8000U) << 16;
    const uint32_t shifted = (bits & 0x7FFFU) << 13;
    if (shifted >= 0x0F800000) return std::bit_cast<float>(sign | shifted | 0x7F800000);
    // The product moves the exponent's bias from 15 to 127, and normalises subnormals.
    return std::bit_cast<float>(sign | shifted) * 0x1p112F;
  }
};

/// The upper half of a float.
struct BrainFloat {
  uint16_t bits;

  /// Rounds to nearest, ties to even.
  static BrainFloat from(float value) {
    const auto all = std::bit_cast<uint32_t>(value);
    if ((all & 0x7FFFFFFF) > 0x7F800000) return {static_cast<uint16_t>((all >> 16) | 0x40)};
    return {static_cast<uint16_t>((all + 0x7FFF + ((all >> 16) & 1)) >> 16)};
  }

  float value() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

/// E4M3: a sign, four bits of exponent biased by 7, and three of fraction. It has no infinities.
struct Float8 {
  uint8_t bits;

  static constexpr float kMax = 448;

  /// Rounds to nearest, ties to even. `value` lies within `kMax` of zero.
  static Float8 from(float value) {
    const auto all = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = all & 0x7FFFFFFF;
    // Floats near 2^14 are 2^-9 apart, as the subnormals are.
    const uint32_t rounded =
        magnitude < 0x3C800000
            ? std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0x1p14F) - 0x46800000
            : (magnitude - 0x3C000000 + 0x7FFFF + ((magnitude >> 20) & 1)) >> 20;
    return {static_cast<uint8_t>(((all >> 24) & 0x80) | rounded)};
  }

  bool is_nan() const { return (bits & 0x7F) == 0x7F; }

  float value() const {
    // Its fields, moved into a half's, give a number 256 times too small, subnormals included.
    const int magnitude = is_nan() ? 0x7E00 : (bits & 0x7F) << 7;
    return Half{static_cast<uint16_t>((bits & 0x80) << 8 | magnitude)}.value() * 256;
  }
};

/// E8M0: two to the power of `bits - 127`.
struct PowerOfTwo {
  uint8_t bits;

  float value() const { return bits == 0 ? 0x1p-127F : std::bit_cast<float>(uint32_t{bits} << 23); }
};

}  // namespace suri
