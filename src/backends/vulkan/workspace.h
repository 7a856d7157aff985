#pragma once

#include <functional>
#include <vector>

#include "backends/gpu/step_table.h"
#include "backends/vulkan/arena.h"
#include "backends/vulkan/queue.h"
#include "program/cut.h"

namespace suri::vulkan {

/// A cut's values and the tables that describe a batch. The rows are divided into slabs, so that
/// all of a slab's values fit in one buffer; a kernel sees one slab. Construction only plans.
class Workspace {
 public:
  /// `scratch_bytes(rows)` is what any one operation needs besides its values, in a slab that long.
  Workspace(const Limits& limits, const Program& program, const Cut& cut, const Capacity& capacity,
            const std::function<uint64_t(int rows)>& scratch_bytes);

  uint64_t bytes() const { return arena_.bytes(); }
  void allocate(Device& device, WorkspacePool<Arena::Buffers>& pool) {
    arena_.allocate(device, pool, program_, capacity_);
  }

  void write(Queue& queue, ValueId id, std::span<const float> rows) const;
  void read(Queue& queue, ValueId id, int first_row, std::span<float> rows) const;
  /// Uploads the batch's tables.
  gpu::StepShape describe(Queue& queue, const Batch& batch);

  int slab_rows() const { return slab_rows_; }
  Range table(int slab) const { return arena_[slabs_[slab].table]; }
  Range value(ValueId id, int slab) const;
  /// All slabs use it, in turn.
  Range scratch() const { return arena_[scratch_]; }

 private:
  struct Slab {
    Arena::Slot table;
    Arena::Slot values;
    std::vector<uint64_t> offsets;  // by `ValueId`
  };

  uint64_t value_bytes(const Value& value, int slab) const;
  /// Calls `move(range, done)` for the parts of a value's rows, each `done` floats from the first.
  template <class Move>
  void for_parts(ValueId id, int first_row, size_t floats, const Move& move) const;

  const Program& program_;
  Capacity capacity_;
  Arena arena_;
  int slab_rows_;
  gpu::StepTables tables_;
  std::vector<Slab> slabs_;
  Arena::Slot scratch_;
};

}  // namespace suri::vulkan
