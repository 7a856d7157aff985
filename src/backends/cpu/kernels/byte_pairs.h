#pragma once

// The inner product of quantized weights, for processors that multiply bytes into sums of 16 bits.
// byte_quads.h has the same members for those that sum into 32. Both give exact integers.

#include "backends/cpu/kernels/integer_layout.h"

namespace suri::cpu::SURI_ISA {

template <class Block>
struct ByteProduct {
  static constexpr Geometry kGeometry = Block::kGeometry;

  // The instruction takes unsigned weights, and saturates a pair of products at 16 bits. Levels
  // that span at most 128 are lifted to start from zero. Wider ones give their sign to the input.
  static constexpr bool kSigned = kGeometry.max_level() - kGeometry.min_level() > 128;
  /// What is added to each level to make an operand.
  static constexpr int kLift = kSigned ? 0 : -kGeometry.min_level();

  /// A run is the steps that are summed before their scale is applied. The sum starts from minus
  /// the lift's share and may wrap on the way, so only the true total has to fit.
  using Run = Shorts;
  static constexpr int kRunSteps = std::min<int>(
      kGeometry.group / kQuad,
      std::bit_floor<unsigned>(
          INT16_MAX /
          (2 * kLargestInput * std::max(kGeometry.max_level(), -kGeometry.min_level()))));

  /// The scales that are byte `byte` of each lane, as `close` takes them.
  SURI_INLINE static Run scale(Bytes scales, int byte) {
    return pick_bytes(scales, byte, byte) - static_cast<uint16_t>(kGeometry.scale_zero);
  }

  /// Adds one step of a chunk whose input is `levels`.
  SURI_INLINE static Run add(Run run, Bytes operands, const int8_t* levels, int step) {
    const auto x = splat_word<Bytes>(levels + step * kQuad);
    return run + (kSigned ? dot_pairs(magnitude(operands), with_sign(x, operands))
                          : dot_pairs(operands, x));
  }

  SURI_INLINE static Ints close(Run run, Run scale) { return dot_pairs(run, scale); }
};

}  // namespace suri::cpu::SURI_ISA
