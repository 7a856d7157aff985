#pragma once

// Scores for `ChooseBlocks`. Each block has its own lane, and each product is one chain of
// multiply-adds, so no choice depends on the width of a vector.

#include "backends/cpu/kernels/math.h"

namespace suri::cpu::SURI_ISA {

inline void score_blocks(const float* line, int key_size, const float* queries, int heads,
                         float* scores) {
  constexpr int kVectors = kLineBlocks / kLanes;
  constexpr int kHeadsAtOnce = 4;
  std::array<Floats, kVectors> totals{};
  for (int first = 0; first < heads; first += kHeadsAtOnce) {
    // A head beyond the last stands for it.
    std::array<const float*, kHeadsAtOnce> own;
    for (int i = 0; i < kHeadsAtOnce; ++i)
      own[i] = queries + std::min(first + i, heads - 1) * key_size;
    std::array<Floats, kHeadsAtOnce * kVectors> products{};
    for (int64_t channel = 0; channel < key_size; ++channel) {
      SURI_UNROLL
      for (int i = 0; i < kHeadsAtOnce * kVectors; ++i) {
        products[i] =
            multiply_add(load<Floats>(line + channel * kLineBlocks + i % kVectors * kLanes),
                         splat(own[i / kVectors][channel]), products[i]);
      }
    }
    SURI_UNROLL
    for (int i = 0; i < kHeadsAtOnce * kVectors; ++i) {
      if (first + i / kVectors < heads)
        totals[i % kVectors] += products[i] > 0 ? products[i] : Floats{};
    }
  }
  store(scores, totals);
}

}  // namespace suri::cpu::SURI_ISA
