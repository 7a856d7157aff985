#pragma once

// The inner product of quantized weights, for processors that multiply bytes into sums of 16 bits.
// byte_quads.h has the same members for those that sum into 32. Both give exact integers.

#include "backends/cpu/kernels/shape.h"

namespace suri::cpu::SURI_ISA {

struct ByteProduct {
  /// A run's sum may wrap on the way, so only its true total has to fit.
  using Run = Shorts;

  /// The instruction takes unsigned weights, and saturates a pair of products at 16 bits. Levels
  /// that span at most 128 are lifted to start from zero. Wider ones give their sign to the input.
  static constexpr bool passes_sign(const Geometry& g) {
    return g.max_level() - g.min_level() > 128;
  }

  /// What is added to each level to make an operand.
  static constexpr int lift(const Geometry& g) { return passes_sign(g) ? 0 : -g.min_level(); }

  static constexpr int run_steps(const Geometry& g) {
    const int largest_pair = 2 * kLargestInput * std::max(g.max_level(), -g.min_level());
    return std::min<int>(g.group / kQuad, std::bit_floor<unsigned>(INT16_MAX / largest_pair));
  }

  /// The sum of a chunk's input `levels` in `Steps` steps from `first`.
  template <int Steps>
  SURI_INLINE static int sum(const int8_t* levels, int first) {
    return add_pairs(Ints{}, pair_sums<Steps>(levels, first, 1), Shorts{} + 1)[first % kLanes];
  }

  /// One lane of the sum from which a run of those steps starts.
  template <int Steps>
  SURI_INLINE static int32_t start(const int8_t* levels, int first, uint8_t lift) {
    return as<Ints>(-pair_sums<Steps>(levels, first, lift))[first % kLanes];
  }

  /// The scales that are byte `byte` of each lane, less `zero`, as `close` takes them.
  SURI_INLINE static Run scale(Bytes scales, int byte, int zero) {
    return pick_bytes(scales, byte, byte) - static_cast<uint16_t>(zero);
  }

  /// Adds one step of a chunk whose input is `levels`.
  template <bool PassesSign>
  SURI_INLINE static Run add(Run run, Bytes operands, const int8_t* levels, int step) {
    const auto x = splat_word<Bytes>(levels + step * kQuad);
    return run + (PassesSign ? dot_pairs(magnitude(operands), with_sign(x, operands))
                             : dot_pairs(operands, x));
  }

  SURI_INLINE static Ints close(Ints total, Run run, Run scale) {
    return add_pairs(total, run, scale);
  }

 private:
  struct AddShorts {
    SURI_INLINE Ints operator()(Ints a, Ints b) const {
      return as<Ints>(as<Shorts>(a) + as<Shorts>(b));
    }
  };

  /// `factor` times the sums of the first two and the last two levels of those steps, in each of
  /// their lanes.
  template <int Steps>
  SURI_INLINE static Shorts pair_sums(const int8_t* levels, int first, uint8_t factor) {
    Shorts pairs{};
    SURI_UNROLL
    for (int step = first; step < first + Steps; step += kLanes) {
      pairs += dot_pairs(Bytes{} + factor, load<Bytes>(levels + step / kLanes * sizeof(Bytes)));
    }
    return as<Shorts>(combine_lanes<std::min(Steps, kLanes)>(as<Ints>(pairs), AddShorts()));
  }
};

}  // namespace suri::cpu::SURI_ISA
