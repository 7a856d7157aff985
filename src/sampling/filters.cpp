#include "sampling/filters.h"

#include <algorithm>
#include <cmath>

namespace suri {
namespace {

/// Keeps the shortest prefix, in `order`, whose sum of exp(logit - highest) satisfies `is_enough`.
/// It is usually a small part of the whole, so the sorted part grows only as it is needed.
template <class Order, class IsEnough>
void keep_prefix(Candidates& candidates, const Order& order, double highest, size_t min_keep,
                 const IsEnough& is_enough) {
  double weight = 0;
  size_t kept = 0;
  for (ptrdiff_t step = 256; kept < candidates.size(); step *= 4) {
    const auto begin = candidates.begin() + static_cast<ptrdiff_t>(kept);
    const auto end = begin + std::min(step, candidates.end() - begin);
    std::nth_element(begin, end, candidates.end(), order);
    std::sort(begin, end, order);
    for (auto candidate = begin; candidate != end; ++candidate) {
      weight += std::exp(candidate->logit - highest);
      if (++kept >= min_keep && is_enough(weight)) return candidates.resize(kept);
    }
  }
}

}  // namespace

Candidate likeliest(const Candidates& candidates) {
  return *std::min_element(candidates.begin(), candidates.end(), kLikelier);
}

double total_weight(const Candidates& candidates, double highest) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += std::exp(candidate.logit - highest);
  return total;
}

void keep_typical(Candidates& candidates, double mass, size_t min_keep) {
  // A token's surprise differs from the entropy as its logit differs from the expected logit.
  const double highest = likeliest(candidates).logit;
  double total = 0;
  double moment = 0;
  for (const Candidate& candidate : candidates) {
    const double weight = std::exp(candidate.logit - highest);
    total += weight;
    moment += weight * (candidate.logit - highest);
  }
  const double expected = highest + moment / total;
  const auto more_typical = [expected](const Candidate& a, const Candidate& b) {
    const double a_distance = std::abs(a.logit - expected);
    const double b_distance = std::abs(b.logit - expected);
    return a_distance != b_distance ? a_distance < b_distance : a.token < b.token;
  };
  keep_prefix(candidates, more_typical, highest, min_keep,
              [&](double weight) { return weight > mass * total; });
}

void keep_nucleus(Candidates& candidates, double weight, size_t min_keep) {
  keep_prefix(candidates, kLikelier, likeliest(candidates).logit, min_keep,
              [&](double kept_weight) { return kept_weight >= weight; });
}

void keep_from(Candidates& candidates, float floor, size_t min_keep) {
  const auto is_below = [floor](const Candidate& candidate) { return candidate.logit < floor; };
  const size_t below = std::count_if(candidates.begin(), candidates.end(), is_below);
  if (candidates.size() - below < min_keep) return keep_best(candidates, min_keep);
  std::erase_if(candidates, is_below);
}

void exclude_top_choices(Candidates& candidates, double threshold, size_t min_keep) {
  Candidate survivor = likeliest(candidates);
  const double highest = survivor.logit;
  const double least_weight = threshold * total_weight(candidates, highest);
  for (const Candidate& candidate : candidates) {
    if (std::exp(candidate.logit - highest) >= least_weight && kLikelier(survivor, candidate)) {
      survivor = candidate;
    }
  }
  const auto is_excluded = [&](const Candidate& other) { return kLikelier(other, survivor); };
  const size_t excluded = std::count_if(candidates.begin(), candidates.end(), is_excluded);
  if (candidates.size() - excluded >= min_keep) std::erase_if(candidates, is_excluded);
}

}  // namespace suri
