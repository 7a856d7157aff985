#pragma once

#include <map>

#include "backends/cuda/kernels/parameters.h"
#include "backends/cuda/stream.h"

namespace suri::cuda {

/// The pages of a cut's states. Construction only plans.
class KvCache {
 public:
  KvCache(const Program& program, const Cut& cut, const Capacity& capacity);

  std::vector<uint64_t> page_bytes() const;
  void allocate(const Device& device, Stream& stream);
  void copy_page(Stream& stream, GroupId group, int from, int to) const;

  DeviceCache operator[](StateId id) const;

 private:
  const Program& program_;
  Arena arena_;
  Memory memory_;
  std::map<StateId, uint64_t> offsets_;
};

}  // namespace suri::cuda
