#pragma once

// The steps that rule tokens out. Each sees the probabilities of the candidates that are left, and
// leaves at least one candidate. `min_keep` is at least 1.

#include "sampling/logits.h"

namespace suri {

Candidate likeliest(const Candidates& candidates);

/// The sum of exp(logit - highest).
double total_weight(const Candidates& candidates, double highest);

/// The mean of logit - highest, weighted by probability. `total` is `total_weight`.
double mean_offset(const Candidates& candidates, double highest, double total);

/// Tail-free sampling needs its candidates sorted, so like KoboldCpp it takes only this many.
inline constexpr size_t kTailFreeCandidates = 5000;

/// Tail-free: cuts sorted candidates where the absolute second differences of their probabilities
/// pass this `share` of their sum.
void cut_tail(Candidates& candidates, double share, size_t min_keep);

/// Keeps the candidates whose surprise is nearest the entropy, until they pass `mass`.
void keep_typical(Candidates& candidates, double mass, size_t min_keep);

/// Top-p: keeps the likeliest candidates until their sum of exp(logit - highest) reaches `weight`.
void keep_nucleus(Candidates& candidates, double weight, size_t min_keep);

/// Keeps the candidates whose logit is at least `floor`.
void keep_from(Candidates& candidates, float floor, size_t min_keep);

/// XTC: of the candidates whose probability is at least `threshold`, keeps only the least likely.
void exclude_top_choices(Candidates& candidates, double threshold, size_t min_keep);

}  // namespace suri
