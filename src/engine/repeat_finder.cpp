#include "engine/repeat_finder.h"

#include <algorithm>
#include <bit>
#include <cstdint>

namespace suri {
namespace {

/// Runs of 1, 2, 4 and 8 tokens are indexed.
constexpr size_t kLongestRun = 8;
/// Twice the runs that a token adds. The table is rebuilt, larger, when it has fewer.
constexpr size_t kSlotsPerToken = 8;

int matching_length(std::span<const Token> tokens, int next) {
  if (next >= std::ssize(tokens)) return 0;
  const auto earlier = tokens.first(next).last(std::min(next, RepeatFinder::kLongest));
  return static_cast<int>(std::mismatch(earlier.rbegin(), earlier.rend(), tokens.rbegin()).first -
                          earlier.rbegin());
}

}  // namespace

template <class Visit>
void RepeatFinder::for_slots(std::span<const Token> tokens, const Visit& visit) {
  const int shift = std::countl_zero(uint64_t{ends_.size() - 1});
  uint64_t hash = 1;
  for (size_t run = 1; run <= std::min(kLongestRun, tokens.size()); ++run) {
    hash = (std::rotl(hash, 26) + tokens[tokens.size() - run]) * 0x9e3779b97f4a7c15;
    if (std::has_single_bit(run)) visit(ends_[hash >> shift]);
  }
}

Repeat RepeatFinder::find(std::span<const Token> tokens) {
  if (ends_.size() <= kSlotsPerToken * tokens.size()) {
    ends_.assign(std::bit_ceil(2 * kSlotsPerToken * (tokens.size() + 1)), 0);
    indexed_ = 0;
  }
  for (size_t end = indexed_ + 1; end < tokens.size(); ++end) {
    for_slots(tokens.first(end), [&](int& slot) { slot = static_cast<int>(end); });
  }
  indexed_ = tokens.size();

  // A passage that is being copied keeps its place, unless another matches for longer.
  last_ = {last_.next + 1, matching_length(tokens, last_.next + 1)};
  for_slots(tokens, [&](int& slot) {
    if (const int length = matching_length(tokens, slot); length > last_.length) {
      last_ = {slot, length};
    }
    slot = static_cast<int>(tokens.size());
  });
  return last_;
}

}  // namespace suri
