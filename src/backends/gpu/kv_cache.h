#pragma once

#include <map>
#include <memory>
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
  /// Consecutive pages of a shard.
  struct Bank {
    /// For a group that has all its pages from the start.
    Arena::Slot slot;
    /// For one that grows. It is null while the bank has no page.
    std::unique_ptr<Buffer> own;
  };

  /// Every page of some KV heads. A state that is larger than a buffer is split by heads, which
  /// are independent, and only a single head that is still too large is split by pages, into banks.
  /// The split is that of the full size, so growing changes no launch but for its addresses.
  struct Shard {
    int first_head = 0;
    int heads = 0;
    int bank_pages = 0;
    std::vector<Bank> banks;
  };

  KvCache(const Traits& traits, const Program& program, const Cut& cut, const Capacity& capacity);

  /// As `MemoryNeed::page`.
  std::vector<uint64_t> page_bytes() const;
  /// Takes the first pages.
  void allocate(Driver& driver);

  /// Whether `resize` has anything to do.
  bool differs_from(GroupId group, int pages) const { return !changes_for(group, pages).empty(); }
  /// Gives a group that can grow just this many pages, one bank after another. The device must be
  /// idle, and recordings become invalid. If memory runs out, it returns false. No page is lost
  /// then, but some banks may have grown.
  bool resize(Driver& driver, GroupId group, int pages);
  /// What the pages that it lacks would take.
  uint64_t untaken_bytes() const;
  /// See `bytes_for_growing`.
  uint64_t growing_bytes() const { return growing_bytes_; }

  /// The groups that the cut's states belong to.
  const StepTables::Groups& groups() const { return groups_; }
  /// Which of a sequence's page tables a state of attention uses.
  int table_of(StateId id) const;

  const std::vector<Shard>& shards(StateId id) const { return shards_.at(id); }
  /// The first bank stands in for one that has no page yet.
  Range range(const Shard& shard, size_t bank) const;
  /// Where one of a group's pages lies: state after state, and head after head.
  std::vector<Range> page(GroupId group, int number) const;

 private:
  /// A bank whose buffer is to have another size. Zero bytes is no buffer.
  struct Change {
    StateId state = 0;
    size_t shard = 0;
    size_t bank = 0;
    uint64_t old_bytes = 0;
    uint64_t new_bytes = 0;
  };

  std::vector<Change> changes_for(GroupId group, int pages) const;
  std::unique_ptr<Buffer>& buffer_of(const Change& change) {
    return shards_.at(change.state)[change.shard].banks[change.bank].own;
  }
  uint64_t head_bytes(const State& state) const;
  std::vector<Shard> plan_shards(const State& state, int pages);

  const Traits& traits_;
  const Program& program_;
  Capacity capacity_;
  uint64_t growing_bytes_ = 0;
  Arena arena_;
  StepTables::Groups groups_;
  std::map<StateId, std::vector<Shard>> shards_;
};

}  // namespace suri::gpu
