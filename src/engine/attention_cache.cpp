// Keys and values. Complete pages are shared, and one that matches only in part is copied. A row
// is undone by writing over its slot.
//
// With a window, pages are given back as a sequence moves on. So not every prefix can be resumed:
// only one whose last window is still there.

#include <algorithm>

#include "engine/group_cache.h"
#include "runtime/plan.h"

namespace suri {
namespace {

class AttentionCache final : public GroupCache {
 public:
  AttentionCache(GroupId id, PagePool pages, CopyPage copy_page, int window)
      : GroupCache(id, std::move(pages), std::move(copy_page)), window_(window) {}

  int match(Lease& lease, int limit) const override {
    std::vector<int>& table = holding(lease).table;
    table.clear();
    int length = 0;
    int unbroken_from = 0;  // the pages from this one on were all found whole
    for (int index = 0; index < pages_for(limit) && unbroken_from <= first_seen(limit); ++index) {
      const PagePool::Found found = pool.find(lease.label(index, limit));
      table.push_back(found.page);
      const int end = index * kPageTokens + found.length;
      if (unbroken_from <= first_seen(end)) length = end;
      if (found.length < kPageTokens) unbroken_from = index + 1;
    }
    table.resize(pages_for(length));
    return length;
  }

  bool fits(const Lease& lease, int others) override {
    int needed = pages_for(lease.task->length());
    if (window_ > 0) needed = std::min(needed, pages_for(window_) + 1);
    for (int index = first_seen(lease.length); index < lease.length / kPageTokens; ++index) {
      if (pool.users(holding(lease).table[index]) > 0) --needed;
    }
    // One more page for the source of a copy, and one for each of the others to grow into.
    return pool.make_available(needed + 1 + others);
  }

  void attach(Lease& lease) override {
    std::vector<int>& table = holding(lease).table;
    for (const int page : in_use(lease)) pool.add_user(page);
    const int begun = lease.length % kPageTokens;
    if (begun == 0) return;
    // The last page can be continued if that overwrites nothing and nobody else is doing so.
    const int source = table.back();
    if (pool.length(source) == begun && pool.users(source) == 1) return;
    table.back() = pool.take();
    copy(source, table.back());
    pool.leave(source, false);
  }

  bool reserve(Lease& lease, int end) override {
    std::vector<int>& table = holding(lease).table;
    if (!pool.make_available(pages_for(end) - static_cast<int>(table.size()))) return false;
    while (std::ssize(table) < pages_for(end)) table.push_back(pool.take());
    return true;
  }

  void commit(Lease& lease, int from) override {
    std::vector<int>& table = holding(lease).table;
    for (int index = from / kPageTokens; lease.shared && index < pages_for(lease.length); ++index) {
      publish(table[index], lease.label(index, lease.length));
    }
    for (int index = first_seen(from); index < first_seen(lease.length); ++index) {
      const auto resumes = [&](int earliest, int latest) {
        return index >= first_seen(earliest - 1) && index < pages_for(latest);
      };
      pool.leave(table[index], resumes(lease.prompt_end - kEditableTokens, lease.prompt_end) ||
                                   resumes(lease.branch, lease.branch));
    }
  }

  void release(Lease& lease) override {
    if (lease.shared && lease.length % kPageTokens > 0) {
      // A page that is only begun adds nothing to another that starts in the same way.
      const int index = lease.length / kPageTokens;
      const int last = holding(lease).table[index];
      const auto is_other = [&](PagePool::Found found) { return found.page != last; };
      if (pool.find(lease.label(index, lease.length), is_other).length >= pool.length(last)) {
        pool.remove_label(last);
      }
    }
    // Later pages go idle first, and so are evicted before those that they depend on.
    const std::span<const int> pages = in_use(lease);
    std::for_each(pages.rbegin(), pages.rend(), [&](int page) { pool.leave(page, true); });
  }

  int first_needed(int position) const override { return first_seen(position); }

  int find(const PagePool::Label& label) const override {
    const PagePool::Found found = pool.find(label);
    return found.length == label.content.length() ? found.page : kNoPage;
  }

 private:
  /// The first page that the row at `position` reads.
  int first_seen(int position) const {
    return window_ > 0 ? std::max(0, position + 1 - window_) / kPageTokens : 0;
  }

  std::span<const int> in_use(const Lease& lease) const {
    return std::span(holding(lease).table).subspan(first_seen(lease.length));
  }

  /// Two sequences may compute the same page. The second to complete it goes over to the first's.
  void publish(int& page, PagePool::Label label) {
    const PagePool::Found twin =
        label.content.length() == kPageTokens ? pool.find(label) : PagePool::Found();
    if (twin.length < kPageTokens) return pool.set_label(page, std::move(label));
    pool.remove_label(page);
    pool.leave(std::exchange(page, twin.page), false);
    pool.add_user(page);
  }

  int window_;
};

}  // namespace

std::unique_ptr<GroupCache> make_attention_cache(GroupId id, PagePool pool,
                                                 GroupCache::CopyPage copy_page, int window) {
  return std::make_unique<AttentionCache>(id, std::move(pool), std::move(copy_page), window);
}

}  // namespace suri
