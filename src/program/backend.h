#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/stopwatch.h"
#include "program/batch.h"
#include "program/cut.h"
#include "program/program.h"
#include "suri/log.h"

namespace suri {

inline constexpr int kBestLogits = 128;

struct TokenLogit {
  Token token = 0;
  float logit = 0;
};

/// A cut, compiled for one device, with its weights, workspace and state. A segment never outlives
/// its back end or its program, and is used by one thread at a time.
class Segment {
 public:
  virtual ~Segment() = default;

  /// Sets the first rows of one of the cut's inputs, for the next run only.
  virtual void write(ValueId value, std::span<const float> rows) = 0;
  /// Runs a batch that is within the capacity. `seconds` is empty, or receives the time of each
  /// instruction. It may return before the device has finished; whatever gives results then waits.
  /// Any of them throws only if the device has failed.
  virtual void run(const Batch& batch, std::span<double> seconds) = 0;
  /// Runs just one of the program's instructions. Doing so for each of the cut's in turn is the
  /// same as `run`. A device that takes only whole steps does nothing, and returns false.
  virtual bool run_one(const Batch& /*batch*/, size_t /*instruction*/) { return false; }
  /// Copies out whole rows of one of the cut's outputs. Even for none, it waits for the device.
  virtual void read(ValueId value, int first_row, std::span<float> rows) = 0;
  /// The largest of one row of the program's logits, in any order, if the device chose them as it
  /// ran; every other logit is smaller than all of these. There are about `kBestLogits`, or none if
  /// the row has a NaN or too many ties. They are valid until the next run.
  virtual std::span<const TokenLogit> best_logits(int /*row*/) { return {}; }
  /// Makes the first `pages` of a group usable, and keeps what they hold. False, with nothing lost,
  /// if other programs have taken the memory since it was planned. It may give back any pages
  /// beyond these, and may wait for the device.
  virtual bool hold_pages(GroupId /*group*/, int /*pages*/) { return true; }
  /// Copies a page in each state of `group`.
  virtual void copy_page(GroupId group, int from, int to) = 0;
  /// These move a page to and from the host, as the `MemoryNeed::page` bytes of its group. The
  /// layout is the back end's own, so only the same cut on the same kind of back end can read them.
  /// Both wait for the device.
  virtual void export_page(GroupId group, int page, std::span<std::byte> bytes) = 0;
  virtual void import_page(GroupId group, int page, std::span<const std::byte> bytes) = 0;

 protected:
  /// `run`, for a segment that has `run_one`.
  void run_each(const Cut& cut, const Batch& batch, std::span<double> seconds) {
    Stopwatch watch;
    for (size_t i = cut.begin; i < cut.end; ++i) {
      run_one(batch, i);
      if (!seconds.empty()) seconds[i - cut.begin] = watch.lap();
    }
  }
};

/// The bytes that a segment takes.
struct MemoryNeed {
  uint64_t weights = 0;
  uint64_t workspace = 0;
  /// For one page of each of the program's groups; not part of `workspace`.
  std::vector<uint64_t> page;
  /// Weights that `Capacity::resident_share` leaves in the file; not part of `weights`.
  uint64_t streamed = 0;
  /// The part of `workspace` that, under `Capacity::shares_workspace`, is taken once for all the
  /// segments that have the same number here.
  uint64_t shareable = 0;

  /// For all the pages of `capacity`.
  uint64_t state_bytes(const Capacity& capacity) const {
    uint64_t bytes = 0;
    for (GroupId id = 0; id < std::ssize(page); ++id) bytes += page[id] * capacity.pages_in(id);
    return bytes;
  }
};

/// A device that runs programs. It names no model.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;
  /// Two back ends of one build that agree in this have the same arithmetic and the same pages.
  virtual std::string identity() const { return name(); }
  virtual uint64_t free_bytes() const = 0;
  /// False for a device that has memory of its own.
  virtual bool uses_system_memory() const { return true; }
  /// False for the processor of this host or of another.
  virtual bool is_gpu() const { return false; }
  /// Whether another process has it. It then runs only the program that both have built.
  virtual bool is_remote() const { return false; }
  /// Whether its segments' `run` returns while the device is still working.
  virtual bool runs_in_background() const { return false; }
  /// What one more row adds to a small step, as a share of a step of one row.
  virtual double row_cost() const { return 0.2; }
  virtual bool supports(const Program& program, const Operation& operation) const = 0;
  /// What `compile` would take, without taking it. The result does not depend on `capacity.pages`.
  virtual MemoryNeed measure(const Program& program, const Cut& cut,
                             const Capacity& capacity) const = 0;
  virtual std::unique_ptr<Segment> compile(const Program& program, const Cut& cut,
                                           const Capacity& capacity, const Progress& progress) = 0;
};

}  // namespace suri
