#pragma once

#include <deque>
#include <functional>
#include <future>
#include <map>
#include <span>
#include <vector>

#include "runtime/lane.h"
#include "runtime/pieces.h"
#include "runtime/profiler.h"
#include "runtime/stage.h"

namespace suri {

/// What the host needs to hold these values of a step of `capacity`.
uint64_t bytes_of_values(const Program& program, std::span<const ValueId> ids,
                         const Capacity& capacity);

/// Runs causal steps on several devices at once. A step is divided into pieces, and the pieces of
/// all the steps under way follow one another through the stages.
///
/// The stages in the middle each have a `Lane`. The caller's thread runs the CPU's stages before
/// them as a step starts, and the stages after them as it finishes. So the CPU and the last device
/// are free between calls, for a draft model or for pictures, and results can stay where they are.
class Pipeline {
 public:
  /// How many of a placement's devices would work at once.
  static int devices_at_once(const Placement& placement);
  /// What the host holds for it, with that many steps of `capacity` under way.
  static uint64_t host_bytes(const Program& program, const Placement& placement,
                             const Capacity& capacity);

  /// `stages` are those of `placement`, and take `most_rows` at once. `profiler` may be null.
  Pipeline(const Program& program, const Placement& placement, std::span<const Stage> stages,
           int most_rows, Profiler* profiler);

  int steps_at_once() const { return static_cast<int>(lanes_.size()) + 1; }
  void start(const Batch& batch);
  /// Completes the oldest step under way. The next two then give its results, until the next
  /// `start` or `finish`.
  void finish();
  void read(ValueId value, int first_row, std::span<float> rows) const;
  std::span<const TokenLogit> best_logits(int row) const;

  /// Does `work` with a stage before any step that starts later. Steps that are under way may come
  /// before it or after.
  void use(size_t stage, const std::function<void()>& work, bool waits);

 private:
  struct Passage {
    Piece piece;
    /// What has left the stages so far. The last stage keeps what it makes of a step's last piece.
    std::map<ValueId, std::vector<float>> values;
    std::vector<double> seconds;  // empty without a profiler
    /// Ready when it has left the lanes.
    std::shared_future<void> is_through;
  };
  using Step = std::vector<Passage>;

  int piece_rows_for(int rows) const;
  void run(const Stage& stage, Passage& passage, bool keeps_outputs = false) const;

  const Program& program_;
  std::span<const Stage> stages_;
  int most_rows_;
  Profiler* profiler_;
  bool has_gpu_;
  size_t first_lane_stage_;
  std::deque<Step> under_way_;
  Step finished_;
  std::deque<Lane> lanes_;  // last, so that they stop before their steps go
};

}  // namespace suri
