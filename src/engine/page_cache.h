#pragma once

#include <functional>
#include <limits>
#include <map>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "engine/page_pool.h"
#include "program/batch.h"
#include "runtime/plan.h"
#include "runtime/runner.h"

namespace suri {

enum class Pool { full, window };

template <class T>
struct PerPool {
  T full;
  T window;

  constexpr T& operator[](Pool pool) { return pool == Pool::full ? full : window; }
  constexpr const T& operator[](Pool pool) const { return pool == Pool::full ? full : window; }
};

/// Besides their tokens, all that two sequences must have in common to share pages.
struct Lineage {
  /// See `Request`.
  std::string cache_namespace;
  /// See `SequenceRows`.
  bool is_long = false;

  bool operator<(const Lineage& other) const {
    return std::tie(cache_namespace, is_long) < std::tie(other.cache_namespace, other.is_long);
  }
};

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
  Lineage lineage;
};

/// Gives sequences their KV pages, and remembers what finished ones computed.
///
/// The cached pages of each lineage form a tree, in which a page's parent holds the tokens before
/// its own. Complete pages are shared; one that matches only in part is copied. Pages that nobody
/// uses are evicted, longest idle first.
///
/// A page of the full pool may have a twin in the window pool, for the windowed layers. Those are
/// given back as a sequence moves on, so not every prefix can be resumed: only one whose last
/// window is still there.
class PageCache {
 public:
  using CopyPage = std::function<void(Pool pool, int from, int to)>;

  /// `window` is zero if there is no window pool. For `idle_pages`, see `PagePool`.
  PageCache(PerPool<int> pages, int idle_pages, int window, CopyPage copy_page,
            int short_context = std::numeric_limits<int>::max());
  /// For the pages of `runner`, which was compiled from `program` to `plan`.
  PageCache(const Program& program, const Plan& plan, Runner& runner);

  int available(Pool pool) const { return pools_[pool].available(); }
  int pages_in_use() const { return pools_.full.in_use() + pools_.window.in_use(); }

  /// About how many of `tokens` are cached.
  int cached_length(std::span<const Token> tokens, const std::string& cache_namespace = {}) const {
    return longest_match({cache_namespace, is_long(tokens.size())}, tokens).length;
  }
  /// How many tokens a sequence can have and still use the rows that `lease` has computed.
  int most_tokens(const Lease& lease) const {
    return lease.lineage.is_long ? std::numeric_limits<int>::max() : short_context_;
  }
  /// False once a sequence has crossed the model's short context, and so needs a new lease.
  bool suits(const Lease& lease, size_t tokens) const {
    return lease.lineage.is_long == is_long(tokens);
  }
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
    Lineage lineage;  // only where it has no parent
    std::vector<int> children;
    int window_page = kNone;
    bool keep_window = false;
  };
  struct Match {
    std::vector<int> pages;
    int length = 0;
  };

  bool is_long(size_t tokens) const { return tokens > static_cast<size_t>(short_context_); }
  /// The children of the page's parent, or the roots of its lineage.
  std::vector<int>& siblings_of(int page);
  /// The first page that the token at `position` can see in a windowed layer.
  int first_seen_page(int position) const;
  Match longest_match(const Lineage& lineage, std::span<const Token> tokens) const;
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
  int short_context_;
  CopyPage copy_page_;
  std::vector<Node> nodes_;         // by page of the full pool
  std::vector<int> window_owners_;  // by page of the window pool
  std::map<Lineage, std::vector<int>> roots_;
};

}  // namespace suri
