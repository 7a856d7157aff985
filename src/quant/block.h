#pragma once

// How a quantized format is described. A format is a struct with the bytes of one block in a file,
// its `kType`, `kName` and `kGeometry`, and an `unpack` to the common form below. The decoder and
// every generic kernel are made from that description.

#include <algorithm>
#include <array>
#include <cstdint>

#include "quant/half.h"
#include "quant/type.h"

namespace suri {

/// A block's weight `i`, in group `g`, is
///
///     unit * d * (scales[g] - scale_zero) * level(codes[i]) - dmin * mins[g]
///
/// In a format without `scale_bits`, the factors `scales[g] - scale_zero` and `mins[g]` are 1.
struct Geometry {
  int values = 0;
  int group = 0;
  /// A code has `bits` bits and stands for `code - zero`, or else for `table[code]`.
  int bits = 0;
  int zero = 0;
  bool has_table = false;
  std::array<int8_t, 16> table{};
  int scale_bits = 0;
  int scale_zero = 0;
  bool has_min = false;
  float unit = 1;
  /// The file stores indices of whole vectors, far smaller than their codes. The levels then lie
  /// within plus and minus `zero`.
  bool has_codebook = false;
  /// The file packs five codes, each 0 to 2, in a byte.
  bool has_trits = false;
  /// `d` is an array, with a number for each group.
  bool has_group_d = false;

  constexpr int groups() const { return values / group; }
  constexpr int level(int code) const { return has_table ? table[code] : code - zero; }
  constexpr int min_level() const {
    return has_table ? *std::min_element(table.begin(), table.end()) : -zero;
  }
  constexpr int max_level() const {
    if (has_table) return *std::max_element(table.begin(), table.end());
    return has_codebook ? zero : (1 << bits) - 1 - zero;
  }
};

template <int Values, int Groups, class Scale = Half>
struct Unpacked {
  std::array<uint8_t, Values> codes;
  std::array<uint8_t, Groups> scales;
  std::array<uint8_t, Groups> mins;
  Scale d;
  Half dmin;
};

/// Copies one field of `bits` bits, at bit `from` of each of `Count` bytes, to bit `to` of as many
/// codes: the lowest field sets them and the others add to them. The loop is made to be vectorised.
template <int Count>
inline void take_field(const uint8_t* __restrict bytes, int from, int bits, int to,
                       uint8_t* __restrict codes) {
  for (int i = 0; i < Count; ++i) {
    const auto field = static_cast<uint8_t>(((bytes[i] >> from) & ((1 << bits) - 1)) << to);
    codes[i] = to == 0 ? field : codes[i] | field;
  }
}

/// `Count` bytes hold the first `Count` codes in their low halves and the next in their high ones.
template <int Count>
inline void take_nibbles(const uint8_t* bytes, uint8_t* codes) {
  take_field<Count>(bytes, 0, 4, 0, codes);
  take_field<Count>(bytes, 4, 4, 0, codes + Count);
}

/// Spreads the bits of an index over the lowest bits of eight bytes.
inline constexpr std::array<uint64_t, 256> kBitsAsBytes = [] {
  std::array<uint64_t, 256> spread{};
  for (uint64_t bits = 0; bits < 256; ++bits) {
    for (int i = 0; i < 8; ++i) spread[bits] |= ((bits >> i) & 1) << (8 * i);
  }
  return spread;
}();

}  // namespace suri
