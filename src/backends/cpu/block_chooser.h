#pragma once

#include "backends/cpu/context.h"
#include "backends/cpu/pages.h"
#include "backends/cpu/runs.h"

namespace suri::cpu {

/// Shares `ChooseBlocks` out among the threads, for a few rows at a time. They first score by page,
/// so that a key is read once for all those rows, and then choose by row.
class BlockChooser {
 public:
  struct Operands {
    const State& state;
    const Pages& pages;
    const Batch& batch;
    int heads;
    int chosen;
    Rows queries;
    Rows keys;
    Rows out;
  };

  BlockChooser(const Context& context, const Capacity& capacity)
      : context_(context),
        positions_(capacity.context),
        rows_(std::min(capacity.rows, kMostRows)) {}

  /// Returns the size of a page.
  uint64_t expect(const State& state);
  void carve(Carver& carver);

  void run(const Operands& operands);

 private:
  static constexpr int kMostRows = 32;

  void score(const Operands& operands, int first_row, int end_row);

  const Context& context_;
  int positions_;
  int rows_;
  int most_blocks_ = 0;
  Rows scores_;
  Runs pages_;  // by sequence
};

}  // namespace suri::cpu
