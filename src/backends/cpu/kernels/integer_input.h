#pragma once

// A token's input to a quantized matrix: bytes, in blocks as long as the format's.

#include "backends/cpu/kernels/integer_layout.h"

namespace suri::cpu::SURI_ISA {

/// One panel of it.
template <class Block>
struct alignas(32) PanelInput {
  using Product = ByteProduct<Block>;
  static constexpr Geometry kGeometry = Block::kGeometry;
  static constexpr bool kHasScales = kGeometry.scale_bits > 0;
  static constexpr int kChunks = kGeometry.values / kChunkColumns;

  std::array<int8_t, kPanelColumns> levels;
  std::array<float, kPanelColumns / kGeometry.values> d;
  /// Each run's two starting sums.
  [[no_unique_address]] OnlyIf<
      Product::kLift != 0,
      std::array<std::array<uint16_t, 2>, kPanelColumns / kQuad / Product::kRunSteps>>
      starts;
  /// What the mins multiply: the sum of each group's levels, or without scales of its values.
  [[no_unique_address]] OnlyIf<
      kGeometry.has_min,
      std::array<std::conditional_t<kHasScales, int16_t, float>, kPanelColumns / kGeometry.group>>
      sums;

  SURI_INLINE void quantize(const float* x, int block) {
    // As integers, magnitudes keep their order and NaN is the largest, so it reaches the output.
    Ints largest{};
    for (int i = 0; i < kGeometry.values; i += kLanes) {
      largest = Larger()(largest, as<Ints>(absolute(load<Floats>(x + i))));
    }
    const float step = as<float>(reduce(largest, Larger())) / kLargestInput;
    const float inverse = step >= std::numeric_limits<float>::min() ? 1 / step : 0;
    d[block] = step;

    for (int chunk = block * kChunks; chunk < (block + 1) * kChunks; ++chunk) {
      ChunkLevels bytes;
      SURI_UNROLL
      for (size_t vector = 0; vector < bytes.size(); ++vector) {
        std::array<Ints, 4> rounded;
        SURI_UNROLL
        for (int i = 0; i < 4; ++i, x += kLanes)
          rounded[i] = round_to_ints(load<Floats>(x) * inverse);
        bytes[vector] = narrow(rounded);
        store(&levels[chunk * kChunkColumns + vector * sizeof(Bytes)], bytes[vector]);
      }
      if constexpr (Product::kLift != 0) note_starts(bytes, chunk);
      if constexpr (kGeometry.has_min) note_sums(bytes, chunk, step);
    }
  }

 private:
  using ChunkLevels = std::array<Bytes, kChunkSteps / kLanes>;

  struct AddShorts {
    SURI_INLINE Ints operator()(Ints a, Ints b) const {
      return as<Ints>(as<Shorts>(a) + as<Shorts>(b));
    }
  };

  /// `factor` times the sums of the first two and the last two levels of `Steps` steps from
  /// `first`, in each of those steps' lanes.
  template <int Steps>
  SURI_INLINE static Shorts pair_sums(const ChunkLevels& bytes, int first, uint8_t factor) {
    Shorts pairs{};
    SURI_UNROLL
    for (int step = first; step < first + Steps; step += kLanes) {
      pairs += dot_pairs(Bytes{} + factor, bytes[step / kLanes]);
    }
    return as<Shorts>(combine_lanes<std::min(Steps, kLanes)>(as<Ints>(pairs), AddShorts()));
  }

  SURI_INLINE void note_starts(const ChunkLevels& bytes, int chunk) {
    constexpr int kSteps = Product::kRunSteps;
    SURI_UNROLL
    for (int step = 0; step < kChunkSteps; step += kSteps) {
      const auto lanes = as<Ints>(-pair_sums<kSteps>(bytes, step, Product::kLift));
      store<int32_t>(&starts[(chunk * kChunkSteps + step) / kSteps], lanes[step % kLanes]);
    }
  }

  SURI_INLINE void note_sums(const ChunkLevels& bytes, int chunk, float scale) {
    constexpr int kSteps = kGeometry.group / kQuad;
    SURI_UNROLL
    for (int step = 0; step < kChunkSteps; step += kSteps) {
      const int total = dot_pairs(pair_sums<kSteps>(bytes, step, 1), Shorts{} + 1)[step % kLanes];
      auto& sum = sums[(chunk * kChunkSteps + step) / kSteps];
      if constexpr (kHasScales) {
        sum = static_cast<int16_t>(total);
      } else {
        sum = scale * static_cast<float>(total);
      }
    }
  }
};

}  // namespace suri::cpu::SURI_ISA
