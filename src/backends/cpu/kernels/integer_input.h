#pragma once

// A token's input to a quantized matrix: bytes, in blocks as long as the format's.

#include "backends/cpu/kernels/shape.h"

namespace suri::cpu::SURI_ISA {

/// One panel of it.
template <Shape S>
struct alignas(32) PanelInput {
  std::array<int8_t, kPanelColumns> levels;
  std::array<float, S.panel_blocks()> d;
  [[no_unique_address]] OnlyIf<S.has_starts,
                               std::array<int32_t, kPanelColumns / kQuad / S.run_steps>>
      starts;
  /// What the mins multiply: the sum of each group's levels, or without scales of its values.
  [[no_unique_address]] OnlyIf<
      S.has_min,
      std::array<std::conditional_t<S.has_scales, int16_t, float>, kPanelColumns / S.group>>
      sums;

  /// Takes the panel's first `columns` values. The weights' levels will be lifted by `lift`.
  [[gnu::noinline]] void quantize(const float* x, int columns, uint8_t lift) {
    for (int block = 0; block < columns / S.values; ++block, x += S.values) {
      // As integers, magnitudes keep their order and NaN is the largest, so it reaches the output.
      Ints largest{};
      for (int i = 0; i < S.values; i += kLanes) {
        largest = Larger()(largest, as<Ints>(absolute(load<Floats>(x + i))));
      }
      const float step = as<float>(reduce(largest, Larger())) / kLargestInput;
      const float inverse = step >= std::numeric_limits<float>::min() ? 1 / step : 0;
      d[block] = step;

      for (int i = 0; i < S.chunks(); ++i) {
        std::array<Ints, kChunkColumns / kLanes> rounded;
        SURI_UNROLL
        for (int vector = 0; vector < kChunkColumns / kLanes; ++vector) {
          rounded[vector] =
              round_to_ints(load<Floats>(x + i * kChunkColumns + vector * kLanes) * inverse);
        }
        const int chunk = block * S.chunks() + i;
        // Read from here, the levels stay in registers while their sums are stored.
        std::array<int8_t, kChunkColumns> bytes;
        store_bytes(bytes.data(), rounded);
        store_bytes(&levels[chunk * kChunkColumns], rounded);
        if constexpr (S.has_starts) note_starts(bytes.data(), chunk, lift);
        if constexpr (S.has_min) note_sums(bytes.data(), chunk, step);
      }
    }
  }

 private:
  SURI_INLINE void note_starts(const int8_t* bytes, int chunk, uint8_t lift) {
    constexpr int kRuns = kChunkSteps / S.run_steps;
    SURI_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      starts[chunk * kRuns + run] = ByteProduct::start<S.run_steps>(bytes, run * S.run_steps, lift);
    }
  }

  SURI_INLINE void note_sums(const int8_t* bytes, int chunk, float step) {
    constexpr int kGroups = kChunkColumns / S.group;
    constexpr int kSteps = S.group / kQuad;
    SURI_UNROLL
    for (int group = 0; group < kGroups; ++group) {
      const int total = ByteProduct::sum<kSteps>(bytes, group * kSteps);
      if constexpr (S.has_scales) {
        sums[chunk * kGroups + group] = static_cast<int16_t>(total);
      } else {
        sums[chunk * kGroups + group] = step * static_cast<float>(total);
      }
    }
  }
};

}  // namespace suri::cpu::SURI_ISA
