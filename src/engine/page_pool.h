#pragma once

#include <algorithm>
#include <functional>
#include <limits>
#include <list>
#include <map>
#include <vector>

#include "engine/spans.h"

namespace suri {

/// The pages of one state group, each free, in use or idle. An idle page has no users, but can be
/// found by its label until it is needed for something else. Freed pages are given out before new
/// ones, which keeps committed memory low.
class PagePool {
 public:
  /// Says what a page was computed from.
  struct Label {
    /// See `PageChain`.
    Sha256 before{};
    /// At most a page of positions, which follow that.
    Spans content;
  };
  struct Found {
    int page = kNoPage;
    /// How much of the wanted content it has.
    int length = 0;
  };

  /// See `Segment::hold_pages`.
  using HoldPages = std::function<bool(int pages)>;

  /// The pool grows to hold idle pages only up to twice the most that were ever in use at once,
  /// plus `idle_allowance`. Otherwise short requests would in time commit all of a huge context's
  /// pages.
  /// The devices have `size` pages at first, and are asked for up to `most_size`.
  PagePool(int size, int most_size, int idle_allowance, HoldPages hold_pages)
      : size_(size),
        most_size_(most_size),
        idle_allowance_(idle_allowance),
        hold_pages_(std::move(hold_pages)) {}

  /// The pages that the devices have now.
  int size() const { return size_; }
  /// Free and idle pages, less those that are promised.
  int available() const { return std::max(0, size_ - in_use_ - promised_); }
  /// Whether so many are available, once the devices have been asked for more if need be.
  bool make_available(int pages) {
    return available() >= pages || grow_for(in_use_ + promised_ + pages);
  }
  /// False if the devices refuse to have this many of the planned pages. They are asked even if
  /// they have just refused.
  bool insist_on(int pages);
  /// Sets pages aside for later, which evicts none yet. A negative number gives them back.
  void promise(int pages) { promised_ += pages; }
  int in_use() const { return in_use_; }
  int users(int page) const { return pages_[page].users; }
  /// The length of the content in a page's label, or zero if it has none.
  int length(int page) const { return pages_[page].content.length(); }
  /// The page that has the longest start of `wanted`, among those that `suits` accepts.
  Found find(const Label& wanted, const std::function<bool(Found)>& suits = {}) const;

  /// A page with one user and no label: a free one, or else the longest idle.
  int take();
  void add_user(int page);
  /// When its last user leaves, a page goes idle if it has a label and any of them wanted to `keep`
  /// it. Otherwise it is freed.
  void leave(int page, bool keep);
  /// A page that has a label may only be given a longer one.
  void set_label(int page, Label label);
  void remove_label(int page);

 private:
  struct Page {
    int users = 0;
    bool keep = false;
    Spans content;
    std::multimap<Sha256, int>::iterator listing;  // in `labelled_`, if it has content
    std::list<int>::iterator place;                // in `idle_`, if it is idle
  };

  static constexpr int kNoRefusal = std::numeric_limits<int>::max();

  bool grow_for(int needed);
  /// Asks the devices for `size` pages, of which `needed` would do.
  bool grow_to(int size, int needed);

  int size_;
  int most_size_;
  int idle_allowance_;
  HoldPages hold_pages_;
  /// A need that the devices have refused. Asking is slow, so none as large is put to them until
  /// the pool's pages have been used once more.
  int refused_ = kNoRefusal;
  int takes_until_retry_ = 0;
  int in_use_ = 0;
  int promised_ = 0;
  int most_in_use_ = 0;
  std::vector<Page> pages_;  // those ever taken
  std::vector<int> free_;
  std::list<int> idle_;                  // oldest first
  std::multimap<Sha256, int> labelled_;  // by `Label::before`
};

}  // namespace suri
