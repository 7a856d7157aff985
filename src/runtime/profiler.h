#pragma once

#include <mutex>
#include <span>
#include <vector>

#include "program/batch.h"
#include "suri/options.h"

namespace suri {

/// Sums up the time of each kind of instruction, beside the least work that it has to do.
class Profiler {
 public:
  /// `seconds` has an entry for each instruction.
  void add(const Program& program, const Batch& batch, std::span<const double> seconds);
  /// Returns and resets the sums. Any thread may call it.
  std::vector<OperationProfile> take();

 private:
  std::mutex mutex_;
  std::vector<OperationProfile> profiles_;
};

}  // namespace suri
