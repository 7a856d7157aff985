#pragma once

#include <map>
#include <vector>

#include "backends/vulkan/arena.h"
#include "backends/vulkan/context.h"

namespace suri::vulkan {

/// The pages of a cut's states, as shaders/cache.glsl lays them out. They are never cleared: no
/// kernel uses a slot that has not been written.
class KvCache {
 public:
  /// Every page of some KV heads. A state that is larger than a buffer is split by heads, which
  /// are independent, and only a single head that is still too large is split by pages, into banks.
  struct Shard {
    int first_head = 0;
    int heads = 0;
    int bank_pages = 0;
    std::vector<Arena::Slot> banks;
  };

  KvCache(const Limits& limits, const Program& program, const Cut& cut);

  std::vector<uint64_t> page_bytes() const;
  void allocate(Device& device, const Capacity& capacity);
  void copy_page(Queue& queue, GroupId group, int from, int to) const;

  const std::vector<Shard>& shards(StateId id) const { return shards_.at(id); }
  /// What cache.glsl takes: a range for each bank that it declares, its specialization constants,
  /// and its parameters.
  std::vector<Range> bindings(const Shard& shard) const;
  static Words kernel_constants(const State& state, const Shard& shard);
  static Words parameters(const State& state, const Shard& shard, int query_heads);

 private:
  const Program& program_;
  Arena arena_;
  std::map<StateId, std::vector<Shard>> shards_;
};

}  // namespace suri::vulkan
