#pragma once

// The scratch memory of `ChooseBlocks`: a score for each block, for as many rows as one pass takes.

#include <algorithm>

#include "backends/gpu/step_table.h"

namespace suri::gpu {

/// With a full context, a pass takes only this many rows.
inline constexpr int kFullPassRows = 64;

inline uint64_t block_scores_bytes(const State& state, int rows, int context) {
  // As `StepShape::positions` is rounded.
  const int positions = power_of_two_above(std::max(context, kPageTokens));
  return sizeof(float) * std::min(rows, kFullPassRows) * (positions / state.block_size);
}

struct BlockScores {
  BlockScores(const State& state, const StepShape& shape, int step_rows, uint64_t scratch_bytes)
      : blocks(shape.positions / state.block_size),
        rows(static_cast<int>(
            std::min<uint64_t>(step_rows, scratch_bytes / sizeof(float) / blocks))) {}

  /// In a row, and in a pass.
  int blocks;
  int rows;
};

}  // namespace suri::gpu
