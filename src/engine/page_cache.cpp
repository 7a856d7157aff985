#include "engine/page_cache.h"

#include <algorithm>
#include <utility>

namespace suri {
namespace {

int common_length(std::span<const Token> a, std::span<const Token> b) {
  return static_cast<int>(std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin());
}

}  // namespace

int Lease::add_to(Batch& batch, std::span<const Token> tokens) {
  const int first_row = batch.add(tokens, computed(), {pages.full, pages.window}, lineage.is_long);
  tentative.insert(tentative.end(), tokens.begin(), tokens.end());
  return first_row;
}

PageCache::PageCache(const Program& program, const Plan& plan, Runner& runner)
    : PageCache(
          {plan.capacity.pages_in(0), plan.capacity.pages_in(1)}, plan.idle_pages,
          program.groups.back().window,
          [&runner](Pool pool, int from, int to) {
            runner.copy_page(static_cast<GroupId>(pool), from, to);
          },
          program.short_context()) {}

PageCache::PageCache(PerPool<int> pages, int idle_pages, int window, CopyPage copy_page,
                     int short_context)
    : pools_{PagePool(pages.full, idle_pages), PagePool(pages.window, idle_pages)},
      window_(window),
      short_context_(short_context),
      copy_page_(std::move(copy_page)) {}

int PageCache::first_seen_page(int position) const {
  return std::max(0, position + 1 - window_) / kPageTokens;
}

std::vector<int>& PageCache::siblings_of(int page) {
  const Node& node = nodes_[page];
  return node.parent == kNone ? roots_[node.lineage] : nodes_[node.parent].children;
}

PageCache::Match PageCache::longest_match(const Lineage& lineage,
                                          std::span<const Token> tokens) const {
  Match match;
  const auto roots = roots_.find(lineage);
  if (roots == roots_.end()) return match;
  for (int page = kNone; match.length == std::ssize(match.pages) * kPageTokens;) {
    std::pair<int, bool> best{0, true};  // tokens in common, and having a window page
    for (const int child : page == kNone ? roots->second : nodes_[page].children) {
      const std::pair found{common_length(nodes_[child].tokens, tokens.subspan(match.length)),
                            nodes_[child].window_page != kNone};
      if (found <= best) continue;
      best = found;
      page = child;
    }
    if (best.first == 0) break;
    match.pages.push_back(page);
    match.length += best.first;
  }
  return match;
}

void PageCache::shorten_to_a_whole_window(Match& match) const {
  // Going back from the end, every page without its window moves the end to before that page.
  for (auto index = static_cast<int>(match.pages.size()) - 1;
       index >= first_seen_page(match.length - 1); --index) {
    if (nodes_[match.pages[index]].window_page == kNone) match.length = index * kPageTokens;
  }
  match.pages.resize(pages_for(match.length));
}

bool PageCache::attach(Lease& lease, std::span<const Token> tokens, int reusable, int spare) {
  lease.lineage.is_long = is_long(tokens.size());
  Match match = longest_match(lease.lineage, tokens.first(reusable));
  const int branch = match.length;
  if (window_ > 0) shorten_to_a_whole_window(match);

  const int whole_pages = match.length / kPageTokens;
  const int needed = pages_for(static_cast<int>(tokens.size()));
  const auto already_in_use = std::count_if(match.pages.begin(), match.pages.begin() + whole_pages,
                                            [&](int page) { return pools_.full.users(page) > 0; });
  // In each pool, one more page for the source of a copy.
  if (available(Pool::full) < needed - already_in_use + 1 + spare) return false;
  if (window_ > 0 &&
      available(Pool::window) < std::min(needed, pages_for(window_) + 1) + 1 + spare) {
    return false;
  }

  lease.length = match.length;
  lease.branch = branch;
  lease.first_window_page = window_ > 0 ? first_seen_page(match.length) : 0;
  for (const int page : match.pages) append_used_page(lease, page);
  if (whole_pages == std::ssize(match.pages)) return true;

  // The last page is only begun. It can be continued if that overwrites nothing and nobody else is
  // doing so; otherwise the sequence goes on in a copy.
  const int source = match.pages.back();
  if (std::ssize(nodes_[source].tokens) == match.length % kPageTokens &&
      pools_.full.users(source) == 1) {
    return true;
  }
  lease.pages.full.pop_back();
  if (window_ > 0) lease.pages.window.pop_back();
  append_page(lease);
  copy_page_(Pool::full, source, lease.pages.full.back());
  if (window_ > 0) {
    copy_page_(Pool::window, nodes_[source].window_page, lease.pages.window.back());
    leave_window_page(source);
  }
  pools_.full.remove_user(source);
  return true;
}

bool PageCache::reserve(Lease& lease, int end) {
  const int missing = pages_for(end) - static_cast<int>(lease.pages.full.size());
  if (available(Pool::full) < missing || (window_ > 0 && available(Pool::window) < missing)) {
    return false;
  }
  for (int i = 0; i < missing; ++i) append_page(lease);
  return true;
}

void PageCache::settle(Lease& lease, std::span<const Token> tokens, int final_end) {
  std::vector<Token>& tentative = lease.tentative;
  tentative.resize(common_length(tentative, tokens.subspan(lease.length)));
  const int settled = std::min(final_end, lease.computed()) - lease.length;
  if (settled <= 0) return;
  tentative.erase(tentative.begin(), tentative.begin() + settled);
  commit(lease, tokens.first(lease.length + settled));
}

void PageCache::commit(Lease& lease, std::span<const Token> tokens) {
  const int first_changed = lease.length / kPageTokens;
  lease.length = static_cast<int>(tokens.size());
  for (int index = first_changed; lease.shared && index < pages_for(lease.length); ++index) {
    const int page = lease.pages.full[index];
    Node& node = nodes_[page];
    if (node.tokens.empty()) {
      node.parent = index == 0 ? kNone : lease.pages.full[index - 1];
      if (index == 0) node.lineage = lease.lineage;
      siblings_of(page).push_back(page);
    }
    const auto rest = tokens.subspan(static_cast<size_t>(index) * kPageTokens);
    node.tokens.assign(rest.begin(),
                       rest.begin() + std::min<ptrdiff_t>(kPageTokens, std::ssize(rest)));
    if (node.tokens.size() == kPageTokens) replace_with_double(lease, index);
  }
  if (window_ == 0) return;

  for (int& index = lease.first_window_page; index < first_seen_page(lease.length); ++index) {
    const auto precedes = [&](int earliest, int latest) {
      return index >= first_seen_page(earliest - 1) && index < pages_for(latest);
    };
    const int page = lease.pages.full[index];
    nodes_[page].keep_window |=
        lease.shared && (precedes(lease.prompt_end - kEditableTokens, lease.prompt_end) ||
                         precedes(lease.branch, lease.branch));
    leave_window_page(page);
  }
}

void PageCache::release(Lease& lease) {
  // Children go idle before their parents, and so are evicted before them.
  for (auto index = static_cast<int>(lease.pages.full.size()) - 1; index >= 0; --index) {
    const int page = lease.pages.full[index];
    Node& node = nodes_[page];
    if (window_ > 0 && index >= lease.first_window_page) {
      node.keep_window = true;
      leave_window_page(page);
    }
    if (!pools_.full.remove_user(page) || node.tokens.size() == kPageTokens) continue;
    const int twin = node.tokens.empty() ? kNone : find_double(page);
    const bool redundant = twin != kNone && (window_ == 0 || nodes_[twin].window_page != kNone);
    if (node.tokens.empty() || redundant) discard(page);
  }
  lease = {};
}

int PageCache::find_double(int page) {
  const std::vector<Token>& tokens = nodes_[page].tokens;
  for (const int sibling : siblings_of(page)) {
    if (sibling != page && common_length(nodes_[sibling].tokens, tokens) == std::ssize(tokens)) {
      return sibling;
    }
  }
  return kNone;
}

/// Two sequences may compute the same page. Keeping one keeps all that follows under one parent.
void PageCache::replace_with_double(Lease& lease, int index) {
  const int page = lease.pages.full[index];
  const int twin = find_double(page);
  if (twin == kNone) return;
  pools_.full.add_user(twin);
  lease.pages.full[index] = twin;
  if (window_ > 0 && nodes_[twin].window_page == kNone) {
    nodes_[twin].window_page = std::exchange(nodes_[page].window_page, kNone);
    window_owners_[nodes_[twin].window_page] = twin;
  } else if (window_ > 0) {
    lease.pages.window[index] = nodes_[twin].window_page;
    pools_.window.add_user(nodes_[twin].window_page);
    leave_window_page(page);
  }
  pools_.full.remove_user(page);
  discard(page);
}

int PageCache::take(Pool pool) {
  if (const std::optional<int> victim = pools_[pool].victim()) {
    if (pool == Pool::full) {
      discard(*victim);
    } else {
      discard_window_page(window_owners_[*victim]);
    }
  }
  return pools_[pool].take();
}

void PageCache::append_page(Lease& lease) {
  const int page = take(Pool::full);
  if (page == std::ssize(nodes_)) nodes_.emplace_back();
  lease.pages.full.push_back(page);
  if (window_ == 0) return;
  const int window_page = take(Pool::window);
  if (window_page == std::ssize(window_owners_)) window_owners_.emplace_back();
  window_owners_[window_page] = page;
  nodes_[page].window_page = window_page;
  lease.pages.window.push_back(window_page);
}

void PageCache::append_used_page(Lease& lease, int page) {
  pools_.full.add_user(page);
  if (window_ > 0) {
    const bool seen = std::ssize(lease.pages.full) >= lease.first_window_page;
    lease.pages.window.push_back(seen ? nodes_[page].window_page : kNone);
    if (seen) pools_.window.add_user(nodes_[page].window_page);
  }
  lease.pages.full.push_back(page);
}

void PageCache::leave_window_page(int page) {
  const Node& node = nodes_[page];
  if (pools_.window.remove_user(node.window_page) && !node.keep_window) discard_window_page(page);
}

void PageCache::discard_window_page(int page) {
  pools_.window.discard(std::exchange(nodes_[page].window_page, kNone));
  nodes_[page].keep_window = false;
}

void PageCache::discard(int page) {
  Node& node = nodes_[page];
  if (node.window_page != kNone) discard_window_page(page);
  if (!node.tokens.empty()) {
    std::vector<int>& siblings = siblings_of(page);
    std::erase(siblings, page);
    if (node.parent == kNone && siblings.empty()) roots_.erase(node.lineage);
  }
  node = {};
  pools_.full.discard(page);
}

}  // namespace suri
