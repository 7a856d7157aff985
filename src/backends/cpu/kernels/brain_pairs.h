#pragma once

// Products with BF16 strips for AVX-512 BF16, which multiplies two columns at once. It takes the
// input as BF16 too, so its results differ from those of the other sets.

#include "backends/cpu/kernels/float_matrix.h"

namespace suri::cpu::SURI_ISA {

/// Two neighbouring columns of a row. The float tile carries them, and their inputs, as one float.
using BrainPair = std::array<BrainFloat, 2>;

template <>
struct Column<BrainPair> {
  SURI_INLINE static Floats weights(const BrainPair* from) { return load<Floats>(from); }

  SURI_INLINE static Floats add(Floats sums, Floats weights, const float* input) {
    return _mm512_dpbf16_ps(sums, as<__m512bh>(weights), splat_word<__m512bh>(input));
  }
};

struct BrainPairMatrix {
  using Layout = FloatLayout<BrainFloat, 2>;

  static size_t input_bytes(int columns) { return sizeof(float) * input_stride(pairs(columns)); }

  static void prepare(const float* x, int columns, int token, int /*tokens*/, std::byte* inputs) {
    auto* rounded = reinterpret_cast<BrainFloat*>(inputs + token * input_bytes(columns));
    // An odd column's partner is zero, here and in the strip.
    for_vectors(columns, [&](int i, int lanes) SURI_INLINE_LAMBDA {
      store(rounded + i, _mm512_cvtneps_pbh(load_some(x + i, lanes)));
    });
  }

  static void multiply(const std::byte* strip, int columns, const std::byte* inputs, int tokens,
                       float* sums) {
    multiply_strip<BrainPair>(strip, pairs(columns), inputs, tokens, sums);
  }

 private:
  static int pairs(int columns) { return ceil_div(columns, 2); }
};

}  // namespace suri::cpu::SURI_ISA
