#pragma once

#include <list>
#include <optional>
#include <vector>

namespace suri {

/// Page numbers, each free, in use or idle. An idle page has no users but still holds something
/// worth keeping. Freed pages are given out before new ones, which keeps committed memory low.
class PagePool {
 public:
  /// The pool grows to hold idle pages only up to twice the most that were ever in use at once,
  /// plus `idle_allowance`. Otherwise short requests would in time commit all of a huge context's
  /// pages.
  PagePool(int size, int idle_allowance) : size_(size), idle_allowance_(idle_allowance) {}

  /// Free and idle pages.
  int available() const { return size_ - in_use_; }
  int in_use() const { return in_use_; }
  int users(int page) const { return pages_[page].users; }
  /// The page that should be discarded before `take`, if any: the longest idle.
  std::optional<int> victim() const;

  /// A free page, with one user.
  int take();
  void add_user(int page);
  /// True if that leaves the page idle.
  bool remove_user(int page);
  /// Frees an idle page.
  void discard(int page);

 private:
  struct Page {
    int users = 0;
    std::list<int>::iterator place;  // in `idle_`
  };

  int size_;
  int idle_allowance_;
  int in_use_ = 0;
  int most_in_use_ = 0;
  std::vector<Page> pages_;  // those ever taken
  std::vector<int> free_;
  std::list<int> idle_;  // oldest first
};

}  // namespace suri
