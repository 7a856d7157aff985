#include "sampling/sampler.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <numbers>
#include <random>

#include "base/error.h"
#include "sampling/filters.h"

namespace suri {
namespace {

void require_at_least(std::string_view name, int value, int least) {
  if (value < least) fail("{} must be at least {}, not {}", name, least, value);
}

void validate(const SamplingOptions& options, int vocabulary_size) {
  const std::pair<std::string_view, float> numbers[] = {
      {"temperature", options.temperature},
      {"top_p", options.top_p},
      {"min_p", options.min_p},
      {"typical_p", options.typical_p},
      {"repeat_penalty", options.repeat_penalty},
      {"frequency_penalty", options.frequency_penalty},
      {"presence_penalty", options.presence_penalty},
      {"dry_multiplier", options.dry_multiplier},
      {"dry_base", options.dry_base},
      {"xtc_probability", options.xtc_probability},
      {"xtc_threshold", options.xtc_threshold},
      {"mirostat_tau", options.mirostat_tau},
      {"mirostat_eta", options.mirostat_eta}};
  for (const auto& [name, value] : numbers) {
    if (!std::isfinite(value)) fail("{} must be a finite number, not {}", name, value);
  }
  require_at_least("min_keep", options.min_keep, 0);
  require_at_least("repeat_last_n", options.repeat_last_n, -1);
  require_at_least("dry_penalty_last_n", options.dry_penalty_last_n, -1);
  require_at_least("dry_allowed_length", options.dry_allowed_length, 0);
  if (options.repeat_penalty <= 0) {
    fail("repeat_penalty must be above 0, not {}; 1 turns it off", options.repeat_penalty);
  }
  if (options.mirostat < 0 || options.mirostat > 2) {
    fail("mirostat must be 0, 1 or 2, not {}", options.mirostat);
  }
  if (options.dry_sequence_breakers.size() > DryPenalty::kMaxBreakers) {
    fail("dry_sequence_breakers has {} strings, and the limit is {}",
         options.dry_sequence_breakers.size(), DryPenalty::kMaxBreakers);
  }
  for (const auto& [token, bias] : options.logit_bias) {
    if (token < 0 || token >= vocabulary_size) {
      fail("logit_bias names token {}, but this model's tokens are 0 to {}", token,
           vocabulary_size - 1);
    }
    if (std::isnan(bias)) fail("logit_bias for token {} is not a number", token);
  }
}

enum class Purpose : uint8_t { choice, xtc };

/// One step of SplitMix64.
uint64_t scramble(uint64_t bits) {
  bits += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

/// Uniform in [0, 1).
double random_number(uint64_t seed, size_t position, Purpose purpose) {
  const uint64_t key = scramble(scramble(seed) + position) + static_cast<uint64_t>(purpose);
  return static_cast<double>(scramble(key) >> 11) * 0x1p-53;
}

/// `highest + offset`, kept among the floats that do not exceed `highest`.
float floor_below(float highest, double offset) {
  const double lowest = std::numeric_limits<float>::lowest();
  return static_cast<float>(std::clamp<double>(highest + offset, lowest, highest));
}

/// Mirostat 1's top-k: fits Zipf's law to `best` and solves it for the surprise limit.
size_t zipf_cutoff(const Candidates& best, double temperature, double surprise_limit,
                   size_t vocabulary_size) {
  double covariance = 0;
  double variance = 0;
  for (size_t rank = 1; rank < best.size(); ++rank) {
    const double rank_step = std::log1p(1 / static_cast<double>(rank));
    const double logit_step = static_cast<double>(best[rank - 1].logit) - best[rank].logit;
    covariance += rank_step * logit_step / temperature;
    variance += rank_step * rank_step;
  }
  const auto size = static_cast<double>(vocabulary_size);
  const double exponent = covariance / variance;
  const double excess = exponent - 1;
  const double factor = excess == 0 ? 1 / std::log(size) : excess / (1 - std::pow(size, -excess));
  const double cutoff = std::pow(factor * std::exp2(surprise_limit), 1 / exponent);
  // A lone candidate gives NaN, which fails the comparison.
  return cutoff >= 1 ? static_cast<size_t>(std::min(cutoff, size)) : 1;
}

}  // namespace

Sampler::Sampler(const SamplingOptions& options, int vocabulary_size, const PieceOf& piece_of)
    : options_(options),
      vocabulary_size_(vocabulary_size),
      seed_(options.seed ? *options.seed : std::random_device()() >> 1),
      surprise_limit_(2.0 * options.mirostat_tau) {
  validate(options, vocabulary_size);
  if (options.mirostat != 0) return;
  if (RepeatPenalty::is_on(options)) repeat_penalty_.emplace(vocabulary_size);
  if (DryPenalty::is_on(options)) dry_penalty_.emplace(options, vocabulary_size, piece_of);
}

Token Sampler::sample(std::span<float> logits, std::span<const Token> history) {
  assert(std::ssize(logits) == vocabulary_size_);
  add_logit_bias(options_, logits);
  if (repeat_penalty_) repeat_penalty_->apply(options_, history, logits);
  if (dry_penalty_) dry_penalty_->apply(options_, history, logits);

  const bool is_greedy = options_.temperature <= 0;
  const bool uses_xtc =
      options_.xtc_threshold <= 0.5F &&
      random_number(seed_, history.size(), Purpose::xtc) < options_.xtc_probability;
  const bool may_drop_likeliest = options_.mirostat == 0 && (uses_xtc || options_.typical_p < 1);
  if (is_greedy && !may_drop_likeliest) {
    select_best(logits, 1, candidates_);
    return candidates_.front().token;
  }

  const double uniform = random_number(seed_, history.size(), Purpose::choice);
  if (options_.mirostat != 0) {
    truncate_by_mirostat(logits);
    const Draw drawn = draw(uniform);
    const double surprise = -std::log2(drawn.probability);
    surprise_limit_ -= options_.mirostat_eta * (surprise - options_.mirostat_tau);
    return drawn.token;
  }

  truncate(logits);
  if (uses_xtc) {
    exclude_top_choices(candidates_, options_.xtc_threshold, std::max(options_.min_keep, 1));
  }
  return is_greedy ? likeliest(candidates_).token : draw(uniform).token;
}

void Sampler::truncate(std::span<const float> logits) {
  const size_t min_keep = std::max(options_.min_keep, 1);
  const bool uses_top_k = options_.top_k > 0 && options_.top_k < vocabulary_size_;
  const bool uses_typical = options_.typical_p < 1;
  const bool uses_top_p = options_.top_p < 1;
  const double min_p_offset = options_.min_p > 0 ? std::log(double{options_.min_p}) : kBanned;

  double total = 0;  // top-p's denominator
  if (uses_top_k || uses_typical) {
    if (uses_top_k) {
      select_best(logits, options_.top_k, candidates_);
    } else {
      select_from(logits, kBanned, candidates_);
    }
    if (uses_typical) keep_typical(candidates_, options_.typical_p, min_keep);
    if (uses_top_p) total = total_weight(candidates_, likeliest(candidates_).logit);
  } else {
    // Gather only what top-p and min-p can keep. Tokens that are each less likely than
    // (1 - top_p) / size add up to less than 1 - top_p, so all of them are outside the nucleus.
    const float highest = highest_logit(logits);
    double offset = min_p_offset;
    if (uses_top_p) {
      total = total_weight(logits, highest, 1);
      offset = std::max(offset, std::log((1.0 - options_.top_p) * total / vocabulary_size_));
    }
    select_from(logits, floor_below(highest, offset), candidates_);
    if (candidates_.size() < min_keep) select_best(logits, min_keep, candidates_);
  }

  if (uses_top_p) keep_nucleus(candidates_, options_.top_p * total, min_keep);
  if (options_.min_p > 0) {
    keep_from(candidates_, floor_below(likeliest(candidates_).logit, min_p_offset), min_keep);
  }
}

void Sampler::truncate_by_mirostat(std::span<const float> logits) {
  const float temperature = options_.temperature;
  if (options_.mirostat == 1) {
    constexpr size_t kFittedTokens = 100;
    select_best(logits, kFittedTokens, candidates_);
    const size_t count = zipf_cutoff(candidates_, temperature, surprise_limit_, logits.size());
    return select_best(logits, count, candidates_);
  }
  const float highest = highest_logit(logits);
  const double log_least_weight =
      std::log(total_weight(logits, highest, temperature)) - surprise_limit_ * std::numbers::ln2;
  if (log_least_weight > 0) return select_best(logits, 1, candidates_);
  select_from(logits, floor_below(highest, log_least_weight * temperature), candidates_);
}

Sampler::Draw Sampler::draw(double uniform) {
  const double highest = likeliest(candidates_).logit;
  const auto weight_of = [&](const Candidate& candidate) {
    return std::exp((candidate.logit - highest) / options_.temperature);
  };
  double total = 0;
  running_weights_.clear();
  for (const Candidate& candidate : candidates_) {
    total += weight_of(candidate);
    running_weights_.push_back(total);
  }
  // The product is below `total` even after rounding, so this finds a token, and one with weight.
  const auto passed =
      std::upper_bound(running_weights_.begin(), running_weights_.end(), uniform * total);
  const Candidate& chosen = candidates_[passed - running_weights_.begin()];
  return {chosen.token, weight_of(chosen) / total};
}

}  // namespace suri
