#pragma once

#include <map>
#include <vector>

#include "backends/gpu/arena.h"
#include "backends/gpu/step_table.h"
#include "backends/gpu/traits.h"
#include "program/batch.h"
#include "program/cut.h"

namespace suri::gpu {

/// The pages of a cut's states. A page has one head after another, each laid out as the kernels
/// choose. A recurrent head is `State::head_floats` floats, and the keys of blocks are floats as
/// [channel][block]. Both have one bank. Construction only plans.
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

  KvCache(const Traits& traits, const Program& program, const Cut& cut, const Capacity& capacity);

  /// As `MemoryNeed::page`.
  std::vector<uint64_t> page_bytes() const;
  void allocate(Driver& driver) { arena_.allocate(driver); }

  /// The groups that the cut's states belong to.
  const StepTables::Groups& groups() const { return groups_; }
  /// Which of a sequence's page tables a state of attention uses.
  int table_of(StateId id) const;

  const std::vector<Shard>& shards(StateId id) const { return shards_.at(id); }
  Range range(const Shard& shard, size_t bank) const { return arena_[shard.banks[bank]]; }
  /// Where one of a group's pages lies: state after state, and head after head.
  std::vector<Range> page(GroupId group, int number) const;

 private:
  uint64_t head_bytes(const State& state) const;
  std::vector<Shard> plan_shards(const State& state, int pages);

  const Traits& traits_;
  const Program& program_;
  Arena arena_;
  StepTables::Groups groups_;
  std::map<StateId, std::vector<Shard>> shards_;
};

}  // namespace suri::gpu
