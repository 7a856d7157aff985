#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "engine/page_pool.h"
#include "engine/task.h"

namespace suri {

/// What one running sequence has of the cache.
struct Lease {
  /// Its part of one state group.
  struct Holding {
    /// See `PageTables`.
    std::vector<int> table;
    /// In a recurrent group: the pages that it uses, and the furthest back that it can go.
    std::vector<int> snapshots;
    int earliest = 0;
  };

  /// How much of it `PageWriter` has queued, and when that began.
  struct Saved {
    int pages = 0;
    bool has_prompt = false;
    std::chrono::nanoseconds time{};
  };

  int computed() const { return length + static_cast<int>(tentative.size()); }
  /// For page `index` of the positions below `end`.
  PagePool::Label label(int index, int end) {
    return {chain.before(*task, index), task->page(index, end)};
  }

  /// It outlives the lease.
  const Task* task = nullptr;
  /// Whether it uses the pages of others, and they may use its own.
  bool shared = false;
  /// See `SequenceRows`.
  bool is_long = false;
  PageChain chain;
  /// The positions that have been computed for good.
  int length = 0;
  /// The tokens computed after those. The cache does not know of them, so they can be taken back.
  std::vector<Token> tentative;
  /// Where a later prompt is likely to depart from this one: near its end, and where it departed
  /// from an earlier one. Groups that cannot keep everything keep what resumes from these places.
  int prompt_end = 0;
  int branch = 0;
  std::vector<Holding> holdings;  // by group
  /// Its first `length`.
  int resumed_at = 0;
  Saved saved;
};

/// The pages of one `StateGroup`, and its rules for matching, keeping and undoing.
class GroupCache {
 public:
  using CopyPage = std::function<void(GroupId group, int from, int to)>;
  /// How far a sequence is computed, and how much of that is final.
  struct Extent {
    int computed = 0;
    int settled = 0;
  };

  GroupCache(GroupId id, PagePool pool, CopyPage copy_page)
      : pool(std::move(pool)), id_(id), copy_page_(std::move(copy_page)) {}
  virtual ~GroupCache() = default;

  int pages_in_use() const { return pool.in_use(); }
  /// These two are as in `PagePool`.
  int size() const { return pool.size(); }
  bool insist_on(int pages) { return pool.insist_on(pages); }

  /// The furthest position, up to `limit`, from which a new lease could go on. The pages found are
  /// noted in the lease, but not yet taken.
  virtual int match(Lease& lease, int limit) const = 0;
  /// Whether the lease could start, and leave `others` running sequences room to grow.
  virtual bool fits(const Lease& lease, int others) = 0;
  /// Takes the pages of the last match, which ended at the lease's `length`.
  virtual void attach(Lease& lease) = 0;
  /// Makes room for the positions below `end`, or returns false if there is not enough.
  virtual bool reserve(Lease& /*lease*/, int /*end*/) { return true; }
  /// The table for the lease's next `rows` rows, which must then be run.
  virtual std::span<const int> table(Lease& lease, int /*rows*/) { return holding(lease).table; }
  /// Takes back the rows beyond `wanted`. Returns that, or less if the group must go back further.
  virtual Extent undo(Lease& /*lease*/, Extent wanted) { return wanted; }
  /// Hears that the lease's `length` has grown from `from`.
  virtual void commit(Lease& /*lease*/, int /*from*/) {}
  virtual void release(Lease& lease) = 0;

  // For pages that go to a disk, or come from one.
  /// The index of the first page that resuming at `position` needs.
  virtual int first_needed(int position) const = 0;
  /// A page that serves for all of `label`, or `kNoPage`.
  virtual int find(const PagePool::Label& label) const = 0;
  /// A page to fill at once, which is held; or `kNoPage` if all are in use.
  int take_for(PagePool::Label label) {
    if (!pool.make_available(1)) return kNoPage;
    const int page = pool.take();
    pool.set_label(page, std::move(label));
    return page;
  }
  void promise(int pages) { pool.promise(pages); }
  void hold(int page) { pool.add_user(page); }
  void let_go(int page) { pool.leave(page, true); }

 protected:
  Lease::Holding& holding(Lease& lease) const { return lease.holdings[id_]; }
  const Lease::Holding& holding(const Lease& lease) const { return lease.holdings[id_]; }
  void copy(int from, int to) const { copy_page_(id_, from, to); }

  PagePool pool;

 private:
  GroupId id_;
  CopyPage copy_page_;
};

/// Where a recurrent group keeps snapshots: the places where a later prompt is likely to depart
/// from this one, the likeliest first.
std::vector<int> checkpoints_of(const Lease& lease);

/// For `window`, see `StateGroup`.
std::unique_ptr<GroupCache> make_attention_cache(GroupId id, PagePool pool,
                                                 GroupCache::CopyPage copy_page, int window);
std::unique_ptr<GroupCache> make_recurrent_cache(GroupId id, PagePool pool,
                                                 GroupCache::CopyPage copy_page);

}  // namespace suri
