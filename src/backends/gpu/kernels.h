#pragma once

// The second half of a GPU back end: its choice of kernels, which calls no driver. The first half
// is in driver.h.

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "backends/gpu/kv_cache.h"
#include "backends/gpu/weights.h"
#include "backends/gpu/workspace.h"

namespace suri::gpu {

/// One operation on one slab, for every batch of one shape.
struct Task {
  /// Upper bounds on the rows of a slab, and on those that this task makes.
  int rows(RowSet set, int of_slab) const {
    return std::clamp(shape.rows[static_cast<int>(set)] - of_slab * workspace.slab_rows(), 0,
                      workspace.slab_rows());
  }
  int rows() const { return rows(row_set, slab); }
  int width(ValueId id) const { return program.values[id].width; }
  Range table() const { return workspace.table(slab, takes_kept_batch); }
  Range value(ValueId id) const { return workspace.value(id, slab); }

  const Traits& traits;
  const Program& program;
  const Weights& weights;
  const KvCache& cache;
  const Workspace& workspace;
  StepShape shape;
  /// Receives the task's launches.
  Launches& launches;
  /// Of the operation's outputs.
  RowSet row_set = RowSet::tokens;
  int slab = 0;
  /// If so, the table and `shape` are those of the kept batch, and `row_set` is all its tokens.
  bool takes_kept_batch = false;
  /// The instruction before, if its work is left to this task: the norm of a product's input, or
  /// the store before attention. Nothing else reads its output, which need not be written. A store
  /// is left only where each sequence has one row.
  const Norm* norm = nullptr;
  const RopeStore* store = nullptr;
};

/// What one launch of an `Embed` reads, where a table may be in several buffers.
struct TablePiece {
  /// Which of a row's indices chooses: 0 is the token, 1 its type, and 2 the position.
  size_t index;
  const Weight& weight;
  const Weights::Piece& piece;
  float scale;
};

/// In the order in which they are to be added up.
inline std::vector<TablePiece> table_pieces(const Task& task, const Embed& op) {
  const std::array<std::optional<WeightId>, 3> tables = {op.tokens, op.types, op.positions};
  std::vector<TablePiece> pieces;
  for (size_t index = 0; index < tables.size(); ++index) {
    const std::optional<WeightId> id = tables[index];
    if (!id) continue;
    const Weight& weight = task.program.weights[*id];
    for (const Weights::Piece& piece : task.weights.pieces(*id)) {
      pieces.push_back({index, weight, piece, (index == 0 ? op.scale : 1) * weight.scale(0)});
    }
  }
  return pieces;
}

class Kernels {
 public:
  explicit Kernels(const Traits& traits) : traits(traits) {}
  virtual ~Kernels() = default;

  virtual void encode_operation(const Task& task, const Operation& operation) const = 0;
  /// Fills `Workspace::best` from the program's logits.
  virtual void encode_best_logits(const Task& task, ValueId logits) const = 0;
  /// Steps whose kernels are compiled as a segment loads. Any other waits for the first step that
  /// needs it.
  virtual std::vector<StepShape> shapes_to_compile(const Capacity& /*capacity*/) const {
    return {};
  }

  const Traits traits;
};

}  // namespace suri::gpu
