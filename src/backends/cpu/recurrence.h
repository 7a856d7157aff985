#pragma once

#include "backends/cpu/context.h"
#include "backends/cpu/pages.h"

namespace suri::cpu {

/// Shares `Convolution` and `Scan` out among the threads. The rows of a sequence must be taken in
/// order, so a thread takes all of them, for some of the channels.
class Recurrence {
 public:
  struct ScanOperands {
    Rows in;
    Rows steps;
    Rows strengths;
    Rows out;
  };

  Recurrence(const Context& context, const Capacity& capacity)
      : context_(context), rows_(capacity.rows) {}

  /// These return the size of a snapshot.
  uint64_t expect(const Convolution& op, const State& state);
  uint64_t expect(const Scan& op, const State& state);
  void carve(Carver& carver);

  void run(const Convolution& op, const State& state, const Pages& pages, const Batch& batch,
           Rows in, Rows out) const;
  void run(const Scan& op, const State& state, const Pages& pages, const Batch& batch,
           const ScanOperands& operands) const;

 private:
  void prepare_rows(const Scan& op, const State& state, int rows,
                    const ScanOperands& operands) const;

  const Context& context_;
  int rows_;
  int scratch_width_ = 0;
  int heads_ = 0;
  int unit_width_ = 0;
  Rows scratch_;  // by thread
  Rows decays_;
  Rows weights_;
  /// The delta rule's queries and keys, at their new length.
  Rows units_;
};

}  // namespace suri::cpu
