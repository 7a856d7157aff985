#pragma once

#include <cstdint>
#include <vector>

#include "runtime/placement.h"

namespace suri {

/// Consecutive rows of a step, as a step of their own. To run a step's pieces in order is to run
/// the step.
struct Piece {
  /// Where its rows of `set` begin among the whole step's.
  int first(RowSet set) const {
    return set == RowSet::tokens ? first_row : set == RowSet::kept ? first_kept : first_scored;
  }

  int first_row = 0;
  int first_kept = 0;
  int first_scored = 0;
  Batch batch;
  /// The tables that `batch` has for recurrent groups. Its others are the whole step's.
  std::vector<std::vector<int>> recurrent_tables;
};

/// Divides a causal step, whose kept and scored rows ascend, about evenly. No span that attention
/// follows is cut, so none may be longer than `most_rows`.
std::vector<Piece> divide_step(const Program& program, const Batch& whole, int most_rows);

/// What the host holds of a step that runs in pieces: all that leaves a cut, and a copy of what is
/// fed.
uint64_t bytes_for_pieces(const Program& program, const Placement& placement,
                          const Capacity& capacity);

}  // namespace suri
