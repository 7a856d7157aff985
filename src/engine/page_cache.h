#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/group_cache.h"
#include "runtime/plan.h"

namespace suri {

/// Gives sequences their pages in each of a program's state groups, and remembers what finished
/// ones computed. A sequence starts, or goes back, to a position that suits every group.
class PageCache {
 public:
  /// See `Segment::hold_pages`.
  using HoldPages = std::function<bool(GroupId group, int pages)>;

  /// For the pages of segments that were compiled from `program` to `plan`. Only a plan with
  /// `first_pages` needs `hold_pages`.
  PageCache(const Program& program, const Plan& plan, const GroupCache::CopyPage& copy_page,
            const HoldPages& hold_pages = {});

  int pages_in_use() const;
  /// About how many of a task's tokens are cached.
  int cached_length(const Task& task) const;
  /// How many tokens a sequence can have and still use the rows that `lease` has computed.
  int most_tokens(const Lease& lease) const {
    return lease.is_long ? std::numeric_limits<int>::max() : short_context_;
  }
  /// False once a sequence has crossed the model's short context, and so needs a new lease.
  bool suits(const Lease& lease) const { return lease.is_long == is_long(*lease.task); }

  /// A lease with as much as possible already computed, unless `task` does not fit beside `others`
  /// running sequences.
  std::optional<Lease> attach(const Task& task, int others);
  /// False if `task` would not fit even alone, because the devices cannot add the pages that were
  /// planned. `shortage` then has the words for it.
  bool can_hold(const Task& task);
  std::string shortage() const;
  /// Makes room for the positions below `end`, or returns false if there is not enough.
  bool reserve(Lease& lease, int end);
  /// Appends tentative rows for `tokens` to `batch`, and returns the first. Their pages must be
  /// reserved.
  int add_to(Batch& batch, Lease& lease, std::span<const Token> tokens);
  /// After a step, takes back the rows that the task did not keep or wants again, and makes final
  /// those that it cannot want again. This is the only way in which a sequence is ever rewound.
  /// True if all the task's tokens have been computed.
  bool settle(Lease& lease);
  void release(Lease& lease);

  GroupCache& group(GroupId id) { return *groups_[id]; }
  /// From now on, `clear` is given each page of attention that a step will begin and not fill.
  void clear_begun_pages(std::function<void(GroupId group, int page)> clear) {
    clear_page_ = std::move(clear);
  }

 private:
  bool is_long(const Task& task) const { return task.length() > short_context_; }
  Lease empty_lease(const Task& task) const;

  std::vector<std::unique_ptr<GroupCache>> groups_;
  int short_context_;
  std::vector<GroupId> attention_groups_;
  std::function<void(GroupId, int)> clear_page_;
};

}  // namespace suri
