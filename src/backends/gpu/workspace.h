#pragma once

#include <set>
#include <vector>

#include "backends/gpu/arena.h"
#include "backends/gpu/step_table.h"
#include "backends/gpu/stream.h"
#include "backends/gpu/traits.h"
#include "program/backend.h"

namespace suri::gpu {

/// A cut's values, the tables that describe a batch, scratch memory and the best logits. The rows
/// are divided into slabs, so that all of a slab's values fit in one buffer; a kernel sees one
/// slab. Construction only plans.
class Workspace {
 public:
  /// `fused` is as for `ValueLayout`, and `groups` as for `StepTables`.
  Workspace(const Traits& traits, const Program& program, const Cut& cut, const Capacity& capacity,
            const std::set<size_t>& fused, const StepTables::Groups& groups);

  /// What other segments may share, and what they may not.
  uint64_t bytes() const { return arena_.bytes(); }
  uint64_t own_bytes() const { return results_.bytes(); }
  void allocate(Driver& driver, WorkspacePool<Arena::Buffers>& pool);
  /// For a ferry, which brings its own memory.
  Arena& arena() { return arena_; }

  void write(Stream& stream, ValueId id, std::span<const float> rows) const;
  void read(Stream& stream, ValueId id, int first_row, std::span<float> rows) const;
  /// Makes the batch's tables, for `upload_tables` to send.
  StepShape describe(const Batch& batch);
  void upload_tables(Stream& stream) const;

  /// Whether the cut makes the program's logits, and so chooses the best of them.
  bool has_logits() const { return has_logits_; }
  /// The device must have finished.
  std::span<const TokenLogit> best_logits(int row) const;

  int slab_rows() const { return slab_rows_; }
  Range table(int slab, bool of_kept_batch) const {
    return arena_[of_kept_batch ? slabs_[slab].kept_table : slabs_[slab].table];
  }
  Range value(ValueId id, int slab) const;
  /// A `BestLogits` for each scored row.
  Range best(int slab) const { return results_[slabs_[slab].best]; }
  /// All operations and slabs use it, in turn.
  Range scratch() const { return arena_[scratch_]; }

 private:
  struct Slab {
    Arena::Slot table;
    Arena::Slot values;
    std::vector<uint64_t> offsets;  // by `ValueId`
    Arena::Slot best;
    Arena::Slot kept_table;
  };

  int most_rows(RowSet set, int slab) const;
  uint64_t value_bytes(const Value& value, int slab) const;
  /// Calls `move(range, floats)` for each part of some rows of a value that lies in one slab.
  template <class Float, class Move>
  void for_parts(ValueId id, int first_row, std::span<Float> rows, const Move& move) const;

  const Program& program_;
  Capacity capacity_;
  bool has_logits_;
  Arena arena_;
  Arena results_;
  int slab_rows_;
  StepTables tables_;
  /// If any operation takes the kept batch.
  std::optional<StepTables> kept_tables_;
  Batch kept_batch_;
  std::vector<Slab> slabs_;
  Arena::Slot scratch_;
};

}  // namespace suri::gpu
