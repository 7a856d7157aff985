#include "program/cache_growth.h"

#include <algorithm>
#include <vector>

namespace suri {
namespace {

/// The states that a cut has in one group.
std::vector<const State*> states_in(const Program& program, const Cut& cut, GroupId group) {
  std::vector<const State*> states;
  for (const Instruction& instruction : cut.instructions(program)) {
    const std::optional<StateId> id = operands(instruction.operation).state;
    const State* state = id ? &program.states[*id] : nullptr;
    if (state != nullptr && state->group == group && std::ranges::count(states, state) == 0) {
      states.push_back(state);
    }
  }
  return states;
}

bool have_one_size(const State& a, const State& b) {
  return a.heads == b.heads && a.key_size == b.key_size && a.value_size == b.value_size &&
         a.key_type == b.key_type && a.value_type == b.value_type && a.block_size == b.block_size;
}

}  // namespace

int next_cache_size(int held, int needed, int most) {
  const int least = std::max(needed, held + ceil_div(held, 2));
  int size = most;
  while (size > least && ceil_div(size, 2) >= least) size = ceil_div(size, 2);
  return size;
}

uint64_t bytes_for_growing(const Program& program, const Cut& cut, const Capacity& capacity,
                           std::span<const uint64_t> page_bytes) {
  uint64_t bytes = 0;
  for (GroupId group = 0; group < std::ssize(page_bytes); ++group) {
    if (!can_grow(capacity, group)) continue;
    const int copied_pages =
        std::max(first_pages_in(capacity, group), largest_partial_size(capacity.pages_in(group)));
    const std::vector<const State*> states = states_in(program, cut, group);
    for (const State* state : states) {
      // Only the device knows a state's size, but each of N alike has at most an Nth of a page.
      const auto alike = std::ranges::count_if(
          states, [&](const State* other) { return have_one_size(*state, *other); });
      bytes = std::max(bytes, page_bytes[group] / static_cast<uint64_t>(alike) * copied_pages);
    }
  }
  return bytes;
}

}  // namespace suri
