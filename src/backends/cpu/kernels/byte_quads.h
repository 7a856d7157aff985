#pragma once

// The inner product of byte_pairs.h, for processors that add four products of bytes to an int in
// one instruction. Nothing can overflow, so a run is a whole group.

#include "backends/cpu/kernels/shape.h"

namespace suri::cpu::SURI_ISA {

struct ByteProduct {
  using Run = Ints;

  static constexpr bool passes_sign(const Geometry& /*g*/) { return false; }
  static constexpr int lift(const Geometry& g) { return kUnsignedWeights ? -g.min_level() : 0; }
  static constexpr int run_steps(const Geometry& g) { return g.group / kQuad; }

  template <int Steps>
  SURI_INLINE static int sum(const int8_t* levels, int first) {
    Ints sums{};
    SURI_UNROLL
    for (int i = 0; i < Steps * kQuad; i += kLanes) sums += widen(levels + first * kQuad + i);
    return reduce(sums, Add());
  }

  template <int Steps>
  SURI_INLINE static int32_t start(const int8_t* levels, int first, uint8_t lift) {
    return -lift * sum<Steps>(levels, first);
  }

  SURI_INLINE static Run scale(Bytes scales, int byte, int zero) {
    return ((as<Ints>(scales) >> (8 * byte)) & 0xFF) - zero;
  }

  template <bool PassesSign>
  SURI_INLINE static Run add(Run run, Bytes operands, const int8_t* levels, int step) {
    return add_quads(run, operands, levels, step);
  }

  SURI_INLINE static Ints close(Ints total, Run run, Run scale) { return total + run * scale; }
};

}  // namespace suri::cpu::SURI_ISA
