#pragma once

// The sizes through which a KV cache grows on a GPU, from `Capacity::first_pages` to all its pages.
// The device replaces one state at a time by a larger copy, and has both for a moment. The plan
// allows for that, on condition that the engine keeps to these sizes.

#include <cstdint>
#include <span>

#include "program/batch.h"
#include "program/cut.h"

namespace suri {

/// The pages that a group starts with.
inline int first_pages_in(const Capacity& capacity, GroupId group) {
  return group < std::ssize(capacity.first_pages) ? capacity.first_pages[group]
                                                  : capacity.pages_in(group);
}

inline bool can_grow(const Capacity& capacity, GroupId group) {
  return first_pages_in(capacity, group) < capacity.pages_in(group);
}

/// A group grows to no size between this and all its `most` pages.
constexpr int largest_partial_size(int most) { return ceil_div(most, 2); }

/// The size after `held` pages, when `needed` are wanted: all the pages, or a half, a quarter...
int next_cache_size(int held, int needed, int most);

/// The most that a cut takes beyond its pages while it grows. `page_bytes` is `MemoryNeed::page`.
uint64_t bytes_for_growing(const Program& program, const Cut& cut, const Capacity& capacity,
                           std::span<const uint64_t> page_bytes);

}  // namespace suri
