#pragma once

// The parts of the temperature step. They keep every logit finite.

#include "sampling/logits.h"
#include "suri/sampling.h"

namespace suri {

/// A temperature within `dynatemp_range` of the one set: the lowest if one candidate is certain,
/// and the highest if all are equally likely.
double dynamic_temperature(const SamplingOptions& options, const Candidates& candidates);

/// What a positive temperature multiplies logits by.
float inverse_temperature(double temperature);

void scale(Candidates& candidates, float factor);

/// Turns each logit's distance `d` from the highest into `factor * d * d`.
void smooth(Candidates& candidates, double factor);

}  // namespace suri
