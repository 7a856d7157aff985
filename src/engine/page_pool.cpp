#include "engine/page_pool.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "program/cache_growth.h"

namespace suri {

PagePool::Found PagePool::find(const Label& wanted, const std::function<bool(Found)>& suits) const {
  Found best;
  for (auto [next, end] = labelled_.equal_range(wanted.before); next != end; ++next) {
    const Found found{next->second, pages_[next->second].content.common_length(wanted.content)};
    if (found.length > best.length && (!suits || suits(found))) best = found;
  }
  return best;
}

bool PagePool::grow_to(int size, int needed) {
  if (hold_pages_(size)) {
    size_ = size;
    return true;
  }
  hold_pages_(size_);  // some segments may have grown
  refused_ = needed;
  takes_until_retry_ = size_;
  return false;
}

bool PagePool::grow_for(int needed) {
  if (needed > most_size_ || needed >= refused_) return false;
  const int usual = next_cache_size(size_, needed, most_size_);
  const int least = std::max(needed, size_ + size_ / 8);
  const bool less_would_do = least < usual && least <= largest_partial_size(most_size_);
  return grow_to(usual, needed) || (less_would_do && grow_to(least, needed));
}

bool PagePool::insist_on(int pages) {
  const int needed = std::min(pages, most_size_);
  if (needed <= size_) return true;
  refused_ = kNoRefusal;
  return grow_for(needed);
}

int PagePool::take() {
  assert(available() > 0);
  if (takes_until_retry_ > 0 && --takes_until_retry_ == 0) refused_ = kNoRefusal;
  const int most_committed = 2 * most_in_use_ + idle_allowance_;
  auto page = static_cast<int>(pages_.size());
  if (free_.empty() && page == size_ && size_ < most_size_) {
    const int next = next_cache_size(size_, size_ + 1, most_size_);
    if (next <= most_committed && next < refused_) grow_to(next, next);
  }
  const int growth_limit = std::min(size_, most_committed);
  if (!free_.empty()) {
    page = free_.back();
    free_.pop_back();
  } else if (page >= growth_limit && !idle_.empty()) {
    page = idle_.front();
    idle_.pop_front();
  } else {
    pages_.emplace_back();
  }
  remove_label(page);
  pages_[page] = {.users = 1};
  most_in_use_ = std::max(most_in_use_, ++in_use_);
  return page;
}

void PagePool::add_user(int page) {
  if (pages_[page].users++ > 0) return;
  idle_.erase(pages_[page].place);
  ++in_use_;
}

void PagePool::leave(int page, bool keep) {
  Page& left = pages_[page];
  assert(left.users > 0);
  left.keep |= keep;
  if (--left.users > 0) return;
  --in_use_;
  if (left.keep && length(page) > 0) {
    left.place = idle_.insert(idle_.end(), page);
  } else {
    remove_label(page);
    free_.push_back(page);
  }
}

void PagePool::set_label(int page, Label label) {
  if (length(page) == 0) pages_[page].listing = labelled_.emplace(label.before, page);
  pages_[page].content = std::move(label.content);
}

void PagePool::remove_label(int page) {
  if (length(page) > 0) labelled_.erase(pages_[page].listing);
  pages_[page].content = {};
}

}  // namespace suri
