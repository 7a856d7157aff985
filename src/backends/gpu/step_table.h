#pragma once

// Whatever changes from step to step, as one array of integers that kernels read, so that the same
// recorded commands serve many batches.

#include <array>
#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

#include "program/batch.h"

namespace suri::gpu {

constexpr int power_of_two_above(int count) {
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(count)));
}

/// Upper bounds on a batch, rounded so that few differ. They fix the kernels and their grids.
struct StepShape {
  std::array<int, 3> rows{};  // by `RowSet`
  /// The most runs in any one table, and the most rows in a run.
  int runs = 0;
  int run_rows = 0;
  /// Positions are below this.
  int positions = 0;

  bool operator==(const StepShape&) const = default;
};

/// A table describes a slab: the `slab_rows` rows, of each `RowSet`, from some multiple of that on.
/// It has a `Header`, an `Entry` a row, and page tables. A run is some consecutive rows of one
/// sequence; attention takes a run at a time.
class StepTables {
 public:
  struct Header {
    std::array<int, 3> rows{};  // by `RowSet`
    int runs = 0;
  };

  struct Entry {
    int token = 0;
    int token_type = 0;
    int position = 0;
    int end_position = 0;
    /// Where the row's page tables start, in integers from the first entry. They follow one
    /// another, and each has `pages_for(end_position)` numbers.
    int pages = 0;
    /// This entry of `Batch::kept` and of `Batch::scored`.
    int kept = 0;
    int scored = 0;
    /// The run with this entry's number.
    int run_first_row = 0;
    int run_rows = 0;
    /// One or zero. See `SequenceRows`.
    int is_long = 0;
  };

  /// `groups` are those whose page tables are wanted.
  StepTables(int slab_rows, int run_rows, int context, std::vector<GroupId> groups)
      : slab_rows_(slab_rows), run_rows_(run_rows), context_(context), groups_(std::move(groups)) {}

  uint64_t most_bytes() const;

  /// Makes a table for each slab that the result's rows reach into.
  StepShape fill(const Batch& batch);
  const std::vector<std::vector<int>>& tables() const { return tables_; }

 private:
  void fill_slab(const Batch& batch, int first_row, std::vector<int>& table, StepShape& shape);

  int slab_rows_;
  int run_rows_;
  int context_;
  std::vector<GroupId> groups_;
  std::vector<Entry> entries_;
  std::vector<std::vector<int>> tables_;
};

}  // namespace suri::gpu
