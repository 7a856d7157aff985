#pragma once

#include <vector>

#include "program/batch.h"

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
  /// What the page tables of `batch` point into.
  std::vector<std::vector<int>> tables;
};

/// Divides a causal step, whose kept and scored rows ascend, into pieces of at most `rows`. No span
/// that attention follows is cut, so a longer one becomes a piece by itself.
std::vector<Piece> divide_step(const Program& program, const Batch& whole, int rows);

}  // namespace suri
