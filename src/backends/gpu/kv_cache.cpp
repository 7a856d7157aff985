#include "backends/gpu/kv_cache.h"

#include <algorithm>

#include "base/error.h"

namespace suri::gpu {

KvCache::KvCache(const Traits& traits, const Program& program, const Cut& cut,
                 const Capacity& capacity)
    : traits_(traits),
      program_(program),
      arena_("the KV cache", Memory::pages, traits.buffer_bytes) {
  for (const Instruction& instruction : cut.instructions(program)) {
    const std::optional<StateId> id = operands(instruction.operation).state;
    if (!id || shards_.contains(*id)) continue;
    const State& state = program.states[*id];
    shards_[*id] = plan_shards(state, std::max(1, capacity.pages_in(state.group)));
    if (program.is_recurrent(state.group)) {
      groups_.recurrent = state.group;
    } else if (table_of(*id) == std::ssize(groups_.paged)) {
      groups_.paged.push_back(state.group);
    }
  }
}

uint64_t KvCache::head_bytes(const State& state) const {
  if (state.block_size > 0) return sizeof(float) * blocks_in_page(state) * state.key_size;
  return program_.is_recurrent(state.group) ? sizeof(float) * state.head_floats()
                                            : traits_.head_bytes(state);
}

std::vector<KvCache::Shard> KvCache::plan_shards(const State& state, int pages) {
  const uint64_t each = head_bytes(state);
  const int bank_pages = arena_.how_many_fit(pages, each);
  if (program_.is_recurrent(state.group) && bank_pages < pages) {
    fail("this GPU's buffers hold only {} snapshots of a recurrent layer", bank_pages);
  }
  const int most_banks = state.block_size > 0 ? 1 : traits_.most_banks;
  if (ceil_div(pages, bank_pages) > most_banks) {
    fail("this GPU's buffers hold a KV cache of at most {} tokens; use a shorter context (-c)",
         int64_t{most_banks} * bank_pages * kPageTokens);
  }
  const int most_heads = arena_.how_many_fit(state.heads, each * pages);
  std::vector<Shard> shards;
  for (int head = 0; head < state.heads; head += most_heads) {
    Shard shard{head, std::min(most_heads, state.heads - head), bank_pages};
    for (int page = 0; page < pages; page += bank_pages) {
      shard.banks.push_back(
          arena_.plan(each * shard.heads * std::min(bank_pages, pages - page), "a KV page"));
    }
    shards.push_back(std::move(shard));
  }
  return shards;
}

std::vector<uint64_t> KvCache::page_bytes() const {
  std::vector<uint64_t> bytes(program_.groups.size());
  for (const auto& [id, shards] : shards_) {
    const State& state = program_.states[id];
    bytes[state.group] += state.heads * head_bytes(state);
  }
  return bytes;
}

int KvCache::table_of(StateId id) const {
  const std::vector<GroupId>& paged = groups_.paged;
  return static_cast<int>(std::ranges::find(paged, program_.states[id].group) - paged.begin());
}

std::vector<Range> KvCache::page(GroupId group, int number) const {
  std::vector<Range> parts;
  for (const auto& [id, shards] : shards_) {
    const State& state = program_.states[id];
    if (state.group != group) continue;
    for (const Shard& shard : shards) {
      const uint64_t bytes = shard.heads * head_bytes(state);
      parts.push_back(
          range(shard, number / shard.bank_pages).part(number % shard.bank_pages * bytes, bytes));
    }
  }
  return parts;
}

}  // namespace suri::gpu
