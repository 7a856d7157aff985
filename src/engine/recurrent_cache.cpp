// State that cannot be rewound. A sequence works in two snapshots of its own: the settled one, at
// a position that it will never go back beyond, and the newest, after its tentative rows. If any
// of those is taken back, the ones that were right are computed again from the settled snapshot.
//
// A prompt can be resumed only where a snapshot was kept: at the end of an earlier sequence, or at
// one of its checkpoints.

#include <algorithm>
#include <cassert>
#include <optional>
#include <set>

#include "engine/group_cache.h"
#include "runtime/plan.h"

namespace suri {
namespace {

/// A chat template ends a prompt with fewer tokens than this that the next turn will not repeat,
/// such as the opening of the reasoning.
constexpr int kReplyOpeningTokens = 8;
/// An edit that is this near a prompt's end costs only that much, however long its last message is.
constexpr int kNearEndTokens = 80;
/// A checkpoint is not worth its page this soon after another.
constexpr int kLeastGap = 16;

}  // namespace

std::vector<int> checkpoints_of(const Lease& lease) {
  const std::vector<int>& turn_ends = lease.task->turn_ends;
  std::vector<int> chosen(turn_ends.rbegin(), turn_ends.rend());
  // The last token is always computed, so a retry cannot resume after it.
  std::erase(chosen, lease.prompt_end);
  const auto add_unless_near = [&](int position, int before, int after) {
    const auto is_near = [&](int other) {
      return other >= position - before && other <= position + after;
    };
    if (std::ranges::none_of(chosen, is_near)) chosen.push_back(position);
  };
  add_unless_near(lease.prompt_end - kReplyOpeningTokens, kLeastGap, kReplyOpeningTokens);
  add_unless_near(lease.branch, kLeastGap, 0);
  add_unless_near(lease.prompt_end - kNearEndTokens, kLeastGap, 0);
  add_unless_near(lease.prompt_end - kEditableTokens, kLeastGap,
                  kEditableTokens - kNearEndTokens - 1);
  return chosen;
}

namespace {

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
  bool fits(const Lease& /*lease*/, int /*others*/) override { return pool.available() > kOwn; }

  void attach(Lease& lease) override {
    Lease::Holding& held = holding(lease);
    held.earliest = lease.length;
    if (lease.length > 0) pool.add_user(held.table.front());
    held.snapshots = {pool.take(), pool.take()};
    if (lease.length == 0) return;
    copy(held.table.front(), held.snapshots[kSettled]);
    pool.leave(held.table.front(), true);
    // Each turn of a chat keeps its system prompt from being evicted, for the next chat to start
    // from. Each step of an agent does the same for the user's last message, since templates drop
    // the reasoning after that once the user writes again.
    for (const int end : lease.task->turn_ends) {
      if (end >= lease.length) break;
      const PagePool::Found found = last_snapshot(label_at(lease, end));
      if (found.length == 0) continue;
      pool.add_user(found.page);
      pool.leave(found.page, true);
    }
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

    for (const int checkpoint : checkpoints_of(lease)) {
      if (checkpoint < first || checkpoint >= safe || pool.available() == 0) continue;
      const std::optional<PagePool::Label> label = label_if_new(lease, checkpoint);
      if (!label) continue;
      const int page = snapshots.emplace_back(pool.take());
      pool.set_label(page, *label);
      if (checkpoint == first) {
        copy(table.front(), page);
      } else {
        table[checkpoint - first] = page;
        unwritten_.insert(page);
      }
    }
    return table;
  }

  Extent undo(Lease& lease, Extent wanted) override {
    auto& [table, snapshots, earliest] = holding(lease);
    assert(earliest <= wanted.settled);
    for (; snapshots.size() > kOwn; snapshots.pop_back()) let_go_of(snapshots.back());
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
    for (const int page : snapshots) let_go_of(page);
  }

  int first_needed(int position) const override { return (position - 1) / kPageTokens; }

  int find(const PagePool::Label& label) const override {
    const PagePool::Found found = last_snapshot(label);
    return found.length == label.content.length() ? found.page : kNoPage;
  }

 private:
  /// A holding's snapshots: these two, and then the checkpoints that a step is writing.
  enum { kSettled, kNewest, kOwn };

  void let_go_of(int page) {
    unwritten_.erase(page);
    pool.leave(page, true);
  }

  /// A snapshot is of use only to a sequence that has all of its content.
  PagePool::Found last_snapshot(const PagePool::Label& wanted, bool or_unwritten = false) const {
    return pool.find(wanted, [&](PagePool::Found found) {
      return found.length == pool.length(found.page) &&
             (or_unwritten || !unwritten_.contains(found.page));
    });
  }

  static PagePool::Label label_at(Lease& lease, int position) {
    return lease.label((position - 1) / kPageTokens, position);
  }

  /// The label of a snapshot at `position`, if that would add anything to the cache.
  std::optional<PagePool::Label> label_if_new(Lease& lease, int position) const {
    if (!lease.shared || position == 0) return std::nullopt;
    PagePool::Label label = label_at(lease, position);
    if (last_snapshot(label, true).length == label.content.length()) return std::nullopt;
    return label;
  }

  /// Checkpoints that a step under way is writing. Their labels only keep others from doing so too.
  std::set<int> unwritten_;
};

}  // namespace

std::unique_ptr<GroupCache> make_recurrent_cache(GroupId id, PagePool pool,
                                                 GroupCache::CopyPage copy_page) {
  return std::make_unique<RecurrentCache>(id, std::move(pool), std::move(copy_page));
}

}  // namespace suri
