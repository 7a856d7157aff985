#include "engine/page_pool.h"

#include <algorithm>
#include <cassert>
#include <utility>

namespace suri {

PagePool::Found PagePool::find(const Label& wanted, const std::function<bool(Found)>& suits) const {
  Found best;
  for (auto [next, end] = labelled_.equal_range(wanted.before); next != end; ++next) {
    const Found found{next->second, pages_[next->second].content.common_length(wanted.content)};
    if (found.length > best.length && (!suits || suits(found))) best = found;
  }
  return best;
}

int PagePool::take() {
  assert(available() > 0);
  const int growth_limit = std::min(size_, 2 * most_in_use_ + idle_allowance_);
  auto page = static_cast<int>(pages_.size());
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
