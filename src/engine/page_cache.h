#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engine/page_pool.h"
#include "program/batch.h"
#include "runtime/plan.h"
#include "runtime/runner.h"

namespace suri {

/// The pages of one running sequence.
struct Lease {
  int computed() const { return length + static_cast<int>(tentative.size()); }
  /// Appends tentative rows for `tokens` to `batch`, and returns the first. Their pages must be
  /// reserved.
  int add_to(Batch& batch, std::span<const Token> tokens);

  /// Its page tables. Window pages before `first_window_page` have been given back.
  PerPool<std::vector<int>> pages;
  int first_window_page = 0;
  /// The positions that have been computed for good.
  int length = 0;
  /// The tokens computed after those. The cache does not know of them, so they can be taken back.
  std::vector<Token> tentative;
  /// Whether others may use its pages.
  bool shared = false;
  /// Where a later prompt is likely to depart from this one: near its end, and where it departed
  /// from an earlier one. The windows before these places stay cached.
  int prompt_end = 0;
  int branch = 0;
};

/// Gives sequences their KV pages, and remembers what finished ones computed.
///
/// Cached pages form a tree, in which a page's parent holds the tokens before its own. Complete
/// pages are shared; one that matches only in part is copied. Pages that nobody uses are evicted,
/// longest idle first.
///
/// A page of the full pool may have a twin in the window pool, for the windowed layers. Those are
/// given back as a sequence moves on, so not every prefix can be resumed: only one whose last
/// window is still there.
class PageCache {
 public:
  using CopyPage = std::function<void(Pool pool, int from, int to)>;

  /// `window` is zero if there is no window pool. For `idle_pages`, see `PagePool`.
  PageCache(PerPool<int> pages, int idle_pages, int window, CopyPage copy_page);
  /// For the pages of `runner`, which was compiled to `plan`.
  PageCache(const Plan& plan, int window, Runner& runner);

  int available(Pool pool) const { return pools_[pool].available(); }
  int pages_in_use() const { return pools_.full.in_use() + pools_.window.in_use(); }

  /// About how many of `tokens` are cached.
  int cached_length(std::span<const Token> tokens) { return longest_match(tokens).length; }
  /// Starts `lease` with as many as possible of the first `reusable` tokens already computed. Does
  /// nothing and returns false unless all of `tokens` would fit with `spare` pages left over.
  bool attach(Lease& lease, std::span<const Token> tokens, int reusable, int spare);
  /// Makes room for the positions below `end`, or returns false if there is not enough.
  bool reserve(Lease& lease, int end);
  /// Takes back the tentative rows from the first that is not in `tokens`, and makes those before
  /// position `final_end` final. This is the only way in which a sequence is ever rewound.
  void settle(Lease& lease, std::span<const Token> tokens, int final_end);
  void release(Lease& lease);

 private:
  static constexpr int kNone = -1;

  /// What a page of the full pool holds.
  struct Node {
    std::vector<Token> tokens;  // empty unless it is in the tree
    int parent = kNone;
    std::vector<int> children;
    int window_page = kNone;
    bool keep_window = false;
  };
  struct Match {
    std::vector<int> pages;
    int length = 0;
  };

  std::vector<int>& children_of(int page) { return page == kNone ? roots_ : nodes_[page].children; }
  /// The first page that the token at `position` can see in a windowed layer.
  int first_seen_page(int position) const;
  Match longest_match(std::span<const Token> tokens);
  void shorten_to_a_whole_window(Match& match) const;
  /// Another child of the page's parent that starts with the page's tokens, or `kNone`.
  int find_double(int page);

  /// Records that all of `tokens` have been computed for good.
  void commit(Lease& lease, std::span<const Token> tokens);
  int take(Pool pool);
  void append_page(Lease& lease);
  void append_used_page(Lease& lease, int page);
  void replace_with_double(Lease& lease, int index);
  void leave_window_page(int page);
  void discard_window_page(int page);
  void discard(int page);

  PerPool<PagePool> pools_;
  int window_;
  CopyPage copy_page_;
  std::vector<Node> nodes_;         // by page of the full pool
  std::vector<int> window_owners_;  // by page of the window pool
  std::vector<int> roots_;
};

}  // namespace suri
