#pragma once

// The steps that rule tokens out. Each sees the probabilities of the candidates that are left, at
// temperature 1, and leaves at least one candidate. `min_keep` is at least 1.

#include "sampling/logits.h"

namespace suri {

Candidate likeliest(const Candidates& candidates);

/// The sum of exp(logit - highest).
double total_weight(const Candidates& candidates, double highest);

/// Keeps the candidates whose surprise is nearest the entropy, until they pass `mass`.
void keep_typical(Candidates& candidates, double mass, size_t min_keep);

/// Top-p: keeps the likeliest candidates until their sum of exp(logit - highest) reaches `weight`.
void keep_nucleus(Candidates& candidates, double weight, size_t min_keep);

/// Min-p: keeps the candidates whose logit is at least `floor`.
void keep_from(Candidates& candidates, float floor, size_t min_keep);

/// XTC: of the candidates whose probability is at least `threshold`, keeps only the least likely.
void exclude_top_choices(Candidates& candidates, double threshold, size_t min_keep);

}  // namespace suri
