// State that cannot be rewound. A sequence works in two snapshots of its own: the settled one, at
// a position that it will never go back beyond, and the newest, after its tentative rows. If any
// of those is taken back, the ones that were right are computed again from the settled snapshot.
//
// A prompt can be resumed only where a snapshot was kept: at the end of an earlier sequence, or at
// one of its checkpoints.

#include <algorithm>
#include <cassert>
#include <optional>

#include "engine/group_cache.h"
#include "runtime/plan.h"

namespace suri {
namespace {

/// A chat template ends a prompt with fewer tokens than this that the next turn will not repeat,
/// such as the opening of the reasoning.
constexpr int kReplyOpeningTokens = 8;

class RecurrentCache final : public GroupCache {
 public:
  using GroupCache::GroupCache;

  int match(Lease& lease, int limit) const override {
    for (int index = pages_for(limit) - 1; index >= 0; --index) {
      const PagePool::Found found = last_snapshot(lease.label(index, limit));
      holding(lease).table = {found.page};
      if (found.length > 0) return index * kPageTokens + found.length;
    }
    return 0;
  }

  /// Its own snapshots, and the one that it starts from. Nobody ever needs more.
  bool fits(const Lease& /*lease*/, int /*others*/) const override {
    return pool.available() > kOwn;
  }

  void attach(Lease& lease) override {
    Lease::Holding& held = holding(lease);
    held.earliest = lease.length;
    if (lease.length > 0) pool.add_user(held.table.front());
    held.snapshots = {pool.take(), pool.take()};
    if (lease.length == 0) return;
    copy(held.table.front(), held.snapshots[kSettled]);
    pool.leave(held.table.front(), true);
  }

  std::span<const int> table(Lease& lease, int rows) override {
    auto& [table, snapshots, earliest] = holding(lease);
    const int first = lease.computed();
    const int safe = std::min({first + rows, lease.task->length(), lease.task->revocable_from});
    // Entry i is for the state at position `first + i`.
    table.assign(rows + 1, kNoPage);
    if (first > 0) table.front() = snapshots[first == earliest ? kSettled : kNewest];
    table.back() = snapshots[kNewest];
    if (safe <= first) return table;
    table[safe - first] = snapshots[kSettled];
    earliest = safe;

    for (const int checkpoint : {lease.prompt_end - kReplyOpeningTokens, lease.branch,
                                 lease.prompt_end - kEditableTokens}) {
      if (checkpoint < first || checkpoint >= safe || pool.available() == 0) continue;
      const std::optional<PagePool::Label> label = label_if_new(lease, checkpoint);
      if (!label) continue;
      const int page = snapshots.emplace_back(pool.take());
      pool.set_label(page, *label);
      if (checkpoint == first) {
        copy(table.front(), page);
      } else {
        table[checkpoint - first] = page;
      }
    }
    return table;
  }

  Extent undo(Lease& lease, Extent wanted) override {
    auto& [table, snapshots, earliest] = holding(lease);
    assert(earliest <= wanted.settled);
    for (; snapshots.size() > kOwn; snapshots.pop_back()) pool.leave(snapshots.back(), true);
    if (wanted.settled == lease.computed() && wanted.settled > earliest) {
      std::swap(snapshots[kSettled], snapshots[kNewest]);
      earliest = wanted.settled;
    }
    // Rows may stay tentative step after step. Computing some again lets the settled snapshot catch
    // up, and with it the other groups, whose pages would otherwise never become final.
    const bool goes_back =
        wanted.computed < lease.computed() || wanted.settled - earliest > kPageTokens;
    return {goes_back ? earliest : wanted.computed, earliest};
  }

  void release(Lease& lease) override {
    const auto& [table, snapshots, earliest] = holding(lease);
    if (const std::optional<PagePool::Label> label = label_if_new(lease, earliest)) {
      pool.set_label(snapshots[kSettled], *label);
    }
    for (const int page : snapshots) pool.leave(page, true);
  }

 private:
  /// A holding's snapshots: these two, and then the checkpoints that a step is writing.
  enum { kSettled, kNewest, kOwn };

  /// A snapshot is of use only to a sequence that has all of its content.
  PagePool::Found last_snapshot(const PagePool::Label& wanted) const {
    return pool.find(
        wanted, [&](PagePool::Found found) { return found.length == pool.length(found.page); });
  }

  /// The label of a snapshot at `position`, if that would add anything to the cache.
  std::optional<PagePool::Label> label_if_new(Lease& lease, int position) const {
    if (!lease.shared || position == 0) return std::nullopt;
    PagePool::Label label = lease.label((position - 1) / kPageTokens, position);
    if (last_snapshot(label).length == label.content.length()) return std::nullopt;
    return label;
  }
};

}  // namespace

std::unique_ptr<GroupCache> make_recurrent_cache(GroupId id, PagePool pool,
                                                 GroupCache::CopyPage copy_page) {
  return std::make_unique<RecurrentCache>(id, std::move(pool), std::move(copy_page));
}

}  // namespace suri
