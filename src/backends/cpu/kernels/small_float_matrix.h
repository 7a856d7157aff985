#pragma once

// Products with F8_E4M3 strips. A few columns at a time become halves, once for all tokens.

#include "backends/cpu/kernels/float_matrix.h"

namespace suri::cpu::SURI_ISA {

struct SmallFloatMatrix {
  /// A short holds two columns of a row.
  using Layout = FloatLayout<Float8, 2>;

  static size_t input_bytes(int columns) { return sizeof(float) * input_stride(columns); }

  static void prepare(const float* x, int columns, int token, int /*tokens*/, std::byte* inputs) {
    auto* scaled = reinterpret_cast<float*>(inputs + token * input_bytes(columns));
    for_vectors(columns, [&](int i, int lanes) SURI_INLINE_LAMBDA {
      store(scaled + i, load_some(x + i, lanes) * kHalvesAreSmallerBy);
    });
  }

  static void multiply(const std::byte* strip, int columns, const std::byte* inputs, int tokens,
                       float* sums) {
    constexpr int kColumnsAtOnce = 128;
    constexpr int kShortLanes = 2 * kLanes;
    alignas(kCacheLine) std::array<Half, kColumnsAtOnce * kStripRows> halves;
    for (int first = 0; first < columns; first += kColumnsAtOnce) {
      const int count = std::min(kColumnsAtOnce, columns - first);
      for (int column = 0; column < count; column += 2, strip += 2 * kStripRows) {
        prefetch(strip, kFloatPrefetchBytes, 2 * kStripRows);
        SURI_UNROLL
        for (int row = 0; row < kStripRows; row += kShortLanes) {
          const auto pairs = load<Shorts>(strip + 2 * row);
          store(&halves[column * kStripRows + row], top_bytes_to_halves(pairs << 8));
          store(&halves[(column + 1) * kStripRows + row], top_bytes_to_halves(pairs));
        }
      }
      multiply_floats(FloatProduct<Half>{halves.data(), count, halves.data(),
                                         reinterpret_cast<const float*>(inputs) + first,
                                         input_stride(columns), sums, kStripRows, first == 0},
                      tokens);
    }
  }

 private:
  /// The fields move into a half's as they are, which is exact but for this factor.
  static constexpr float kHalvesAreSmallerBy = 256;

  SURI_INLINE static Shorts top_bytes_to_halves(Shorts x) {
    const Shorts magnitude = (x & 0x7F00) >> 1;
    // Only NaN, with all seven bits set, carries into the top bit of the exponent.
    return (x & 0x8000) | magnitude | ((magnitude + 0x80) & 0x4000);
  }
};

}  // namespace suri::cpu::SURI_ISA
