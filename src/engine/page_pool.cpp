#include "engine/page_pool.h"

#include <algorithm>
#include <cassert>

namespace suri {

std::optional<int> PagePool::victim() const {
  const int growth_limit = std::min(size_, 2 * most_in_use_ + idle_allowance_);
  if (!free_.empty() || std::ssize(pages_) < growth_limit || idle_.empty()) return std::nullopt;
  return idle_.front();
}

int PagePool::take() {
  if (free_.empty()) {
    assert(std::ssize(pages_) < size_);
    free_.push_back(static_cast<int>(pages_.size()));
    pages_.emplace_back();
  }
  const int page = free_.back();
  free_.pop_back();
  pages_[page].users = 1;
  most_in_use_ = std::max(most_in_use_, ++in_use_);
  return page;
}

void PagePool::add_user(int page) {
  if (pages_[page].users++ > 0) return;
  idle_.erase(pages_[page].place);
  ++in_use_;
}

bool PagePool::remove_user(int page) {
  assert(pages_[page].users > 0);
  if (--pages_[page].users > 0) return false;
  pages_[page].place = idle_.insert(idle_.end(), page);
  --in_use_;
  return true;
}

void PagePool::discard(int page) {
  assert(pages_[page].users == 0);
  idle_.erase(pages_[page].place);
  free_.push_back(page);
}

}  // namespace suri
