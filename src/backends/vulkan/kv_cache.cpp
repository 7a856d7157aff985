#include "backends/vulkan/kv_cache.h"

#include <algorithm>

#include "base/error.h"

namespace suri::vulkan {
namespace {

constexpr int kMostBanks = 8;

/// One head's part of a page.
uint64_t head_bytes(const State& state) {
  const auto cells = [size = state.key_size](WeightType type) {
    return type == WeightType::Q8_0 ? ceil_div(size, 8) + ceil_div(size, 4 * State::kBlockValues)
                                    : ceil_div(size, 4);
  };
  return uint64_t{8} * kPageTokens * (cells(state.key_type) + cells(state.value_type));
}

}  // namespace

KvCache::KvCache(const Limits& limits, const Program& program, const Cut& cut)
    : program_(program), arena_(limits) {
  for (const Instruction& instruction : cut.instructions(program)) {
    if (const auto state = operands(instruction.operation).state) shards_.try_emplace(*state);
  }
}

std::vector<uint64_t> KvCache::page_bytes() const {
  std::vector<uint64_t> bytes(program_.groups.size());
  for (const auto& [id, shards] : shards_) {
    const State& state = program_.states[id];
    bytes[state.group] += state.heads * head_bytes(state);
  }
  return bytes;
}

void KvCache::allocate(Device& device, const Capacity& capacity) {
  for (auto& [id, shards] : shards_) {
    const State& state = program_.states[id];
    const int pages = std::max(1, capacity.pages_in(state.group));
    const auto bank_pages = static_cast<int>(arena_.largest() / head_bytes(state));
    if (pages > kMostBanks * bank_pages) {
      fail(
          "this Vulkan device's buffers hold a KV cache of at most {} tokens; use a shorter "
          "context (-c)",
          int64_t{kMostBanks} * bank_pages * kPageTokens);
    }
    const int most_heads = std::max(1, bank_pages / pages);
    for (int head = 0; head < state.heads; head += most_heads) {
      Shard shard{head, std::min(most_heads, state.heads - head), bank_pages};
      for (int page = 0; page < pages; page += bank_pages) {
        shard.banks.push_back(arena_.plan(
            head_bytes(state) * shard.heads * std::min(bank_pages, pages - page), "a KV page"));
      }
      shards.push_back(std::move(shard));
    }
  }
  arena_.allocate(device);
}

void KvCache::copy_page(Queue& queue, GroupId group, int from, int to) const {
  for (const auto& [id, shards] : shards_) {
    const State& state = program_.states[id];
    if (state.group != group || from == to) continue;
    for (const Shard& shard : shards) {
      const uint64_t bytes = shard.heads * head_bytes(state);
      const auto range_of = [&](int page) {
        return arena_[shard.banks[page / shard.bank_pages]].part(page % shard.bank_pages * bytes,
                                                                 bytes);
      };
      queue.copy(range_of(from), range_of(to));
    }
  }
}

std::vector<Range> KvCache::bindings(const Shard& shard) const {
  std::vector<Range> ranges(kMostBanks, arena_[shard.banks[0]]);
  for (size_t i = 1; i < shard.banks.size(); ++i) ranges[i] = arena_[shard.banks[i]];
  return ranges;
}

Words KvCache::kernel_constants(const State& state, const Shard& shard) {
  return {state.key_size, state.key_type == WeightType::Q8_0, state.value_type == WeightType::Q8_0,
          shard.banks.size()};
}

Words KvCache::parameters(const State& state, const Shard& shard, int query_heads) {
  return {state.group, query_heads, state.heads, shard.first_head, shard.heads, shard.bank_pages};
}

}  // namespace suri::vulkan
