#pragma once

#include <span>
#include <vector>

#include "suri/token.h"

namespace suri {

/// The logarithm of the softmax's denominator: a token's log-probability is its logit less this.
/// Throws `Error` if a logit is NaN or plus infinity, or if none is finite.
float log_sum_exp(std::span<const float> logits);

/// The `count` likeliest tokens, likeliest first, or all of them if there are fewer.
std::vector<TokenLogprob> top_logprobs(std::span<const float> logits, float log_total, int count);

}  // namespace suri
