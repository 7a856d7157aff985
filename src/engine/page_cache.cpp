#include "engine/page_cache.h"

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "program/cache_growth.h"

namespace suri {

PageCache::PageCache(const Program& program, const Plan& plan,
                     const GroupCache::CopyPage& copy_page, const HoldPages& hold_pages)
    : short_context_(program.short_context()) {
  for (const StateGroup& group : program.groups) {
    const auto id = static_cast<GroupId>(groups_.size());
    if (!program.is_recurrent(id)) attention_groups_.push_back(id);
    PagePool pool(first_pages_in(plan.capacity, id), plan.capacity.pages_in(id), plan.idle_pages,
                  [hold_pages, id](int pages) { return hold_pages(id, pages); });
    groups_.push_back(group.kind == StateGroup::Kind::recurrent
                          ? make_recurrent_cache(id, std::move(pool), copy_page)
                          : make_attention_cache(id, std::move(pool), copy_page, group.window));
  }
}

int PageCache::pages_in_use() const {
  int pages = 0;
  for (const auto& group : groups_) pages += group->pages_in_use();
  return pages;
}

Lease PageCache::empty_lease(const Task& task) const {
  return {.task = &task,
          .shared = task.uses_cache,
          .is_long = is_long(task),
          .chain = {task.cache_namespace, is_long(task), task.strengths},
          .prompt_end = task.length(),
          .holdings = std::vector<Lease::Holding>(groups_.size())};
}

int PageCache::cached_length(const Task& task) const {
  Lease lease = empty_lease(task);
  return groups_.front()->match(lease, task.uses_cache ? task.length() : 0);
}

std::optional<Lease> PageCache::attach(const Task& task, int others) {
  Lease lease = empty_lease(task);
  // The first group keeps every position, so its match is where the prompt leaves the earlier ones.
  lease.length = lease.branch = groups_.front()->match(lease, task.reusable());
  for (size_t next = 1, agreed = 1; agreed < groups_.size(); ++next) {
    const int length = groups_[next % groups_.size()]->match(lease, lease.length);
    agreed = length == std::exchange(lease.length, length) ? agreed + 1 : 1;
  }
  for (const auto& group : groups_) {
    if (!group->fits(lease, others)) return std::nullopt;
  }
  for (const auto& group : groups_) group->attach(lease);
  lease.resumed_at = lease.length;
  return lease;
}

bool PageCache::can_hold(const Task& task) {
  // As in `attach`, one page is for a copy. The other groups start with enough for any sequence.
  return groups_.front()->insist_on(pages_for(task.length()) + 1);
}

std::string PageCache::shortage() const {
  return format(
      "the KV cache cannot grow beyond {} tokens, as the GPU's memory has been taken since the "
      "model was loaded; free some and try again, or state a context (-c) to have it taken at load",
      (groups_.front()->size() - 1) * kPageTokens);
}

bool PageCache::reserve(Lease& lease, int end) {
  return std::ranges::all_of(groups_, [&](auto& group) { return group->reserve(lease, end); });
}

int PageCache::add_to(Batch& batch, Lease& lease, std::span<const Token> tokens) {
  const auto rows = static_cast<int>(tokens.size());
  PageTables tables;
  for (const auto& group : groups_) tables.push_back(group->table(lease, rows));
  const int end = lease.computed() + rows;
  if (clear_page_ && end % kPageTokens > 0 && end % kPageTokens <= rows) {
    for (const GroupId id : attention_groups_) clear_page_(id, tables[id][end / kPageTokens]);
  }
  const int first_row = batch.add(tokens, lease.computed(), tables, lease.is_long);
  for (int row = first_row; row < first_row + rows; ++row) {
    batch.coordinates[row] = lease.task->coordinates(batch.positions[row]);
  }
  auto& earlier = batch.sequences.back().earlier;
  for (int back = 1; back <= std::min<int>(earlier.size(), lease.computed()); ++back) {
    const int at = lease.computed() - back;
    earlier[back - 1] =
        at < lease.length ? lease.task->tokens[at] : lease.tentative[at - lease.length];
  }
  lease.tentative.insert(lease.tentative.end(), tokens.begin(), tokens.end());
  return first_row;
}

bool PageCache::settle(Lease& lease) {
  const Task& task = *lease.task;
  std::vector<Token>& tentative = lease.tentative;
  const bool wants_more = task.wanted_begin < task.wanted_end;
  const std::span kept =
      std::span(task.tokens).first(wants_more ? task.wanted_begin : task.length());
  const auto right = static_cast<int>(
      std::ranges::mismatch(kept.subspan(lease.length), tentative).in1 - kept.begin());

  GroupCache::Extent extent{right, wants_more ? std::min(right, task.revocable_from) : right};
  for (const auto& group : groups_) extent = group->undo(lease, extent);
  tentative.resize(extent.computed - lease.length);
  if (extent.settled > lease.length) {
    const int from = std::exchange(lease.length, extent.settled);
    tentative.erase(tentative.begin(), tentative.begin() + (lease.length - from));
    for (const auto& group : groups_) group->commit(lease, from);
  }
  return right == task.length();
}

void PageCache::release(Lease& lease) {
  if (lease.task == nullptr) return;
  for (const auto& group : groups_) group->release(lease);
  lease = {};
}

}  // namespace suri
