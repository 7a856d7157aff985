#pragma once

#include <set>
#include <vector>

#include "backends/gpu/kernels.h"

namespace suri::gpu {

/// Where everything of a compiled cut lies, and which launches make a step. Making one takes no
/// memory, and needs no device.
class Plan {
 public:
  Plan(const Kernels& kernels, const Program& program, const Cut& cut, const Capacity& capacity);

  MemoryNeed need() const;

  Launches encode(const StepShape& shape) const;
  /// The same without fusion: a list for each instruction, which does just that instruction's work.
  std::vector<Launches> encode_apart(const StepShape& shape) const {
    return encode_lists(shape, {});
  }

  /// Instructions that may run as part of the next one's kernels.
  const std::set<size_t> fusible;
  Weights weights;
  KvCache cache;
  Workspace workspace;

 private:
  std::vector<Launches> encode_lists(const StepShape& shape, const std::set<size_t>& fused) const;

  const Kernels& kernels_;
  const Program& program_;
  Cut cut_;
};

}  // namespace suri::gpu
