#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "program/batch.h"

namespace suri {

/// Carries out `Capacity::shares_workspace` for one back end.
template <class Memory>
class WorkspacePool {
 public:
  /// The memory of a live segment of `program` whose buffers have these sizes, or else `make()`.
  template <class Make>
  std::shared_ptr<Memory> take(const Program& program, const Capacity& capacity,
                               std::vector<uint64_t> sizes, const Make& make) {
    if (!capacity.shares_workspace) return make();
    std::weak_ptr<Memory>& known = taken_[{&program, std::move(sizes)}];
    std::shared_ptr<Memory> memory = known.lock();
    if (!memory) known = memory = make();
    return memory;
  }

 private:
  std::map<std::pair<const Program*, std::vector<uint64_t>>, std::weak_ptr<Memory>> taken_;
};

}  // namespace suri
