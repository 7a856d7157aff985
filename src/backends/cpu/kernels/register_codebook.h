#pragma once

// Look-ups in a codebook for AVX-512, whose permutations choose among 64 shorts at once. An entry's
// numbers come from a small alphabet, so it fits in a short, and the whole book in registers.

#include "backends/cpu/kernels/codebook_layout.h"

namespace suri::cpu::SURI_ISA {

/// A larger book takes more permutations than loading its entries takes loads.
inline constexpr size_t kMostPermutedEntries = 512;

template <class Block>
requires(Block::kCodebook.size() <= kMostPermutedEntries) class EntryFinder<Block> {
 public:
  SURI_INLINE void resolve(std::span<uint16_t> indices) const {
    const auto entries = book_.entries;  // a copy cannot alias the stores
    for (size_t i = 0; i < indices.size(); i += kShorts) {
      store(&indices[i], choose<kEntries>(entries.data(), load<__m512i>(&indices[i])));
    }
  }

  SURI_INLINE Bytes find(const uint16_t* entries, int step, int part) const {
    constexpr Words kLaneNumbers = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const auto twice = as<Shorts>(_mm512_permutexvar_epi16(
        as<__m512i>((kLaneNumbers + part * kLanes) * 0x00010001), load<__m512i>(entries)));
    // The compiler shares these between an entry's two steps.
    const Bytes nibbles = as<Bytes>(twice >> as<Shorts>(Words{} + (4 << 16))) & 15;
    return look_up(book_.numbers[step], nibbles);
  }

 private:
  static constexpr int kShorts = 2 * kLanes;
  static constexpr int kEntries = Block::kCodebook.size();
  static constexpr int kSteps = sizeof(Block::kCodebook[0]) / kQuad;
  static constexpr int kLetterBits = 4 / kSteps;

  /// An entry has a nibble for each of a step's four columns, in the order 0, 2, 1, 3. A nibble has
  /// a letter for each step.
  struct Book {
    Book() {
      std::array<uint8_t, 1 << kLetterBits> alphabet{};
      auto end = alphabet.begin();
      for (int entry = 0; entry < kEntries; ++entry) {
        const auto bytes = as<std::array<uint8_t, kSteps * kQuad>>(Block::kCodebook[entry]);
        for (int i = 0; i < kSteps * kQuad; ++i) {
          const auto letter = std::find(alphabet.begin(), end, bytes[i]);
          if (letter == end) *end++ = bytes[i];
          const int bit = i % 2 * 8 + i % kQuad / 2 * 4 + i / kQuad * kLetterBits;
          entries[entry / kShorts][entry % kShorts] |= (letter - alphabet.begin()) << bit;
        }
      }
      for (int step = 0; step < kSteps; ++step) {
        for (size_t i = 0; i < sizeof(Bytes); ++i) {
          numbers[step][i] = alphabet[(i % 16 >> step * kLetterBits) % alphabet.size()];
        }
      }
    }

    std::array<Shorts, kEntries / kShorts> entries{};
    /// What each nibble stands for in each step.
    std::array<Bytes, kSteps> numbers{};
  };

  static const Book& book() {
    static const Book book;
    return book;
  }

  /// Among `Count` entries, by the indices' low bits.
  template <int Count>
  SURI_INLINE static __m512i choose(const Shorts* entries, __m512i indices) {
    if constexpr (Count == 2 * kShorts) {
      return _mm512_permutex2var_epi16(as<__m512i>(entries[0]), indices, as<__m512i>(entries[1]));
    } else {
      return _mm512_mask_blend_epi16(_mm512_test_epi16_mask(indices, _mm512_set1_epi16(Count / 2)),
                                     choose<Count / 2>(entries, indices),
                                     choose<Count / 2>(entries + Count / 2 / kShorts, indices));
    }
  }

  const Book& book_ = book();
};

}  // namespace suri::cpu::SURI_ISA
