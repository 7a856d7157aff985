#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "runtime/placement.h"
#include "runtime/profiler.h"
#include "runtime/stage.h"

namespace suri {

class Pipeline;

/// A program compiled on its devices. It starts the segments in order, and carries values across
/// cuts. Within a step it waits for a device only to fetch a value that the next segment needs. It
/// gives no result from a model whose file has been overwritten, and throws instead.
class Runner {
 public:
  /// `profiler` may be null. With `is_pipelined`, steps are causal and go through a `Pipeline`.
  Runner(const Program& program, const Placement& placement, const Capacity& capacity,
         const Progress& progress, Profiler* profiler, bool is_pipelined = false);
  ~Runner();

  /// How many steps it is worth running before waiting for the first. None may read a page that
  /// another writes.
  int steps_at_once() const;
  /// Whether `run` returns with nearly all of a step's work still to be done.
  bool runs_in_background() const { return runs_in_background_; }
  /// The highest `Backend::row_cost` of the devices that multiply by its weights.
  double row_cost() const { return row_cost_; }

  /// May return before the step is done. A pipelined step may have more rows than the capacity, and
  /// has results only after `wait`. For another, whatever gives its results waits for it.
  void run(const Batch& batch);
  /// Runs the step as far as the next point at which other work can use the devices. `done` counts
  /// the instructions that have run, from 0. True once all have, and the step has been waited for.
  bool advance(const Batch& batch, size_t& done);
  /// Returns once the oldest step is done, and throws if a device has failed in it.
  void wait();
  /// Copies out whole rows of one of the program's results.
  void read(ValueId value, int first_row, std::span<float> rows);
  /// See `Segment::best_logits`.
  std::span<const TokenLogit> best_logits(int row);
  /// See `Segment::hold_pages`.
  bool hold_pages(GroupId group, int pages);
  void copy_page(GroupId group, int from, int to);
  /// The size of a page of each group, over all devices. It comes before the next two.
  std::vector<uint64_t> page_bytes();
  /// Only the same placement can read an exported page: see `Segment::export_page`.
  void export_page(GroupId group, int page, std::span<std::byte> bytes);
  void import_page(GroupId group, int page, std::span<const std::byte> bytes);

 private:
  void check_files();
  void write_inputs(const Stage& stage, const Batch& batch);
  /// See `Pipeline::use`.
  void use(const Stage& stage, const std::function<void()>& work, bool waits = true);

  const Program& program_;
  Capacity capacity_;
  std::set<const Mapping*> files_;
  /// Whether they have been checked since the last step.
  bool has_checked_files_ = false;
  Profiler* profiler_;
  bool runs_in_background_ = false;
  double row_cost_ = 0;
  std::vector<Stage> stages_;
  std::map<const Backend*, size_t> last_stages_;  // of each device
  std::vector<Segment*> maker_;                   // of each value that leaves its segment
  std::vector<float> in_transit_;
  std::vector<double> seconds_;
  std::unique_ptr<Pipeline> pipeline_;  // may be null
};

}  // namespace suri
