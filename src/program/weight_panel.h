#pragma once

#include <array>
#include <cstdint>

namespace suri {

/// Some rows and columns of a matrix, on their way from one back end's layout to another's. Each
/// row has its own lane of 32 bits, as it has in both, so neither side handles single numbers.
/// A row's last panel may have fewer columns, and leaves the rest of the lists as they were.
struct alignas(64) WeightPanel {
  static constexpr int kRows = 16;
  static constexpr int kColumns = 256;

  using Lanes = std::array<uint32_t, kRows>;

  /// The columns in order, from each word's low end: four codes of an `Unpacked` block, or as many
  /// floats as fit. Floats are filled up with zeros to a multiple of 32 columns.
  std::array<Lanes, kColumns> words;
  /// Four groups in a word. Where each group has a `d` of its own, those are the `scales`.
  std::array<Lanes, 4> scales;
  std::array<Lanes, 4> mins;
  /// A block in a word: the bits of its `d` and, from bit 16 on, those of any `dmin`.
  std::array<Lanes, 8> d;
};

}  // namespace suri
