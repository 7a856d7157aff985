#include "sampling/temperature.h"

#include <algorithm>
#include <cmath>

#include "sampling/filters.h"

namespace suri {

double dynamic_temperature(const SamplingOptions& options, const Candidates& candidates) {
  if (candidates.size() == 1) return options.temperature;
  const double highest = likeliest(candidates).logit;
  const double total = total_weight(candidates, highest);
  const double entropy = std::log(total) - mean_offset(candidates, highest, total);
  const double share = std::min(entropy / std::log(static_cast<double>(candidates.size())), 1.0);
  const double middle = options.temperature;
  const double least = std::max(middle - options.dynatemp_range, 0.0);
  const double most = std::max(middle + options.dynatemp_range, 0.0);
  return least + (most - least) * std::pow(share, std::max(options.dynatemp_exponent, 0.0F));
}

float inverse_temperature(double temperature) {
  // Far colder, distinct logits would all overflow to the largest float, and tie.
  constexpr double kColdest = 1e-12;
  return static_cast<float>(1 / std::max(temperature, kColdest));
}

void scale(Candidates& candidates, float factor) {
  for (Candidate& candidate : candidates) candidate.logit = saturated(candidate.logit * factor);
}

void smooth(Candidates& candidates, double factor) {
  const double highest = likeliest(candidates).logit;
  for (Candidate& candidate : candidates) {
    const double distance = highest - candidate.logit;
    candidate.logit = saturated(highest - factor * distance * distance);
  }
}

}  // namespace suri
