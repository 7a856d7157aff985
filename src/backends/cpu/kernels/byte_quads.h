#pragma once

// The inner product of byte_pairs.h, for processors that add four products of signed bytes to an
// int in one instruction. Nothing can overflow, so levels need no lift and a run is a whole group.

#include "backends/cpu/kernels/integer_layout.h"

namespace suri::cpu::SURI_ISA {

template <class Block>
struct ByteProduct {
  static constexpr int kLift = 0;

  using Run = Ints;
  static constexpr int kRunSteps = Block::kGeometry.group / kQuad;

  SURI_INLINE static Run scale(Bytes scales, int byte) {
    return ((as<Ints>(scales) >> (8 * byte)) & 0xFF) - Block::kGeometry.scale_zero;
  }

  SURI_INLINE static Run add(Run run, Bytes operands, const int8_t* levels, int step) {
    const auto steps = load<Bytes>(levels + step / kLanes * sizeof(Bytes));
    return add_quads(run, operands, steps, step % kLanes);
  }

  SURI_INLINE static Ints close(Run run, Run scale) { return run * scale; }
};

}  // namespace suri::cpu::SURI_ISA
