#include "sampling/logprobs.h"

#include <algorithm>
#include <cmath>

#include "sampling/logits.h"

namespace suri {

float log_sum_exp(std::span<const float> logits) {
  const float highest = highest_logit(logits);
  return static_cast<float>(highest + std::log(total_weight(logits, highest, 1)));
}

std::vector<TokenLogprob> top_logprobs(std::span<const float> logits, float log_total, int count) {
  if (count <= 0) return {};
  const size_t wanted = std::min(static_cast<size_t>(count), logits.size());
  Candidates best;
  select_best(logits, wanted, best);

  std::vector<TokenLogprob> top;
  top.reserve(wanted);
  for (const Candidate& candidate : best) {
    top.push_back({candidate.token, candidate.logit - log_total});
  }
  for (Token token = 0; top.size() < wanted; ++token) {
    if (logits[token] == kBanned) top.push_back({token, kBanned});
  }
  return top;
}

}  // namespace suri
