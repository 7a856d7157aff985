#include "backends/gpu/kv_cache.h"

#include <algorithm>

#include "base/error.h"
#include "program/cache_growth.h"

namespace suri::gpu {
namespace {

constexpr std::string_view kCacheName = "the KV cache";
/// A cache grows only if this much then stays free, for the driver's kernels and recordings.
constexpr uint64_t kLeftForDriver = uint64_t{128} << 20;

}  // namespace

KvCache::KvCache(const Traits& traits, const Program& program, const Cut& cut,
                 const Capacity& capacity)
    : traits_(traits),
      program_(program),
      capacity_(capacity),
      arena_(kCacheName, Memory::pages, traits.buffer_bytes) {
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
  growing_bytes_ = bytes_for_growing(program, cut, capacity, page_bytes());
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
      Bank& bank = shard.banks.emplace_back();
      if (can_grow(capacity_, state.group)) continue;
      bank.slot = arena_.plan(each * shard.heads * std::min(bank_pages, pages - page), "a KV page");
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

void KvCache::allocate(Driver& driver) {
  arena_.allocate(driver);
  for (GroupId group = 0; group < std::ssize(program_.groups); ++group) {
    for (const Change& change : changes_for(group, first_pages_in(capacity_, group))) {
      buffer_of(change) = driver.allocate(change.new_bytes, Memory::pages, kCacheName);
    }
  }
}

std::vector<KvCache::Change> KvCache::changes_for(GroupId group, int pages) const {
  std::vector<Change> changes;
  if (!can_grow(capacity_, group)) return changes;
  for (const auto& [id, shards] : shards_) {
    const State& state = program_.states[id];
    if (state.group != group) continue;
    for (size_t i = 0; i < shards.size(); ++i) {
      const Shard& shard = shards[i];
      int left = std::max(1, pages);
      for (size_t bank = 0; bank < shard.banks.size(); ++bank) {
        const int in_bank = std::min(left, shard.bank_pages);
        left -= in_bank;
        const std::unique_ptr<Buffer>& own = shard.banks[bank].own;
        const Change change{id, i, bank, own ? own->range().bytes : 0,
                            in_bank > 0 ? padded(head_bytes(state) * shard.heads * in_bank) : 0};
        if (change.new_bytes != change.old_bytes) changes.push_back(change);
      }
    }
  }
  return changes;
}

bool KvCache::resize(Driver& driver, GroupId group, int pages) {
  const std::vector<Change> changes = changes_for(group, pages);
  uint64_t added = 0;
  uint64_t peak = 0;
  for (const Change& change : changes) {
    if (change.new_bytes < change.old_bytes) continue;
    peak = std::max(peak, added + change.new_bytes);
    added += change.new_bytes - change.old_bytes;
  }
  // Some drivers would not refuse, but use the system's memory, and slow every later step.
  if (peak > 0 && driver.free_bytes() < peak + kLeftForDriver) return false;
  for (const Change& change : changes) {
    std::unique_ptr<Buffer> replacement;
    try {
      if (change.new_bytes > 0) {
        replacement = driver.allocate(change.new_bytes, Memory::pages, kCacheName);
      }
    } catch (const Error&) {
      if (change.new_bytes < change.old_bytes) continue;  // it still has the pages
      return false;
    }
    std::unique_ptr<Buffer>& buffer = buffer_of(change);
    if (const uint64_t kept = std::min(change.old_bytes, change.new_bytes); kept > 0) {
      driver.copy(buffer->range().part(0, kept), replacement->range().part(0, kept));
      driver.wait();
    }
    buffer = std::move(replacement);
  }
  return true;
}

uint64_t KvCache::untaken_bytes() const {
  uint64_t bytes = 0;
  for (GroupId group = 0; group < std::ssize(program_.groups); ++group) {
    for (const Change& change : changes_for(group, capacity_.pages_in(group))) {
      bytes += change.new_bytes - change.old_bytes;
    }
  }
  return bytes;
}

Range KvCache::range(const Shard& shard, size_t bank) const {
  if (shard.banks[bank].own) return shard.banks[bank].own->range();
  return shard.banks.front().own ? shard.banks.front().own->range()
                                 : arena_[shard.banks[bank].slot];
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
