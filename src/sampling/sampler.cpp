#include "sampling/sampler.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <numbers>
#include <random>

#include "sampling/filters.h"
#include "sampling/settings.h"
#include "sampling/temperature.h"

namespace suri {
namespace {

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

/// The logarithm of min-p's share.
double min_p_offset(const SamplingOptions& options) { return std::log(double{options.min_p}); }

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
      seed_(options.seed ? *options.seed : random_seed()),
      surprise_limit_(2.0 * options.mirostat_tau) {
  validate_sampling(options, vocabulary_size);
  options_.logit_bias = merged_logit_bias(std::move(options_.logit_bias));
  steps_ = active_steps(options_, vocabulary_size);
  first_cut_ = first_cut(options_, steps_);
  for (const SamplerStep step : steps_) {
    if (step == SamplerStep::penalties) repeat_penalty_.emplace(vocabulary_size);
    if (step == SamplerStep::dry) dry_penalty_.emplace(options, vocabulary_size, piece_of);
  }
}

uint64_t Sampler::random_seed() { return std::random_device()() >> 1; }

size_t Sampler::bytes() const {
  return options_.logit_bias.size() * sizeof(LogitBias::value_type) +
         (repeat_penalty_ ? vocabulary_size_ * sizeof(int) : 0) +
         (dry_penalty_ ? dry_penalty_->bytes() : 0);
}

Token Sampler::sample(std::span<float> logits, std::span<const Token> history) {
  assert(std::ssize(logits) == vocabulary_size_);
  add_logit_bias(options_, logits);
  candidates_.clear();
  if (options_.mirostat == 0) return finish(0, logits, history);
  return sample_by_mirostat(logits, random_number(seed_, history.size(), Purpose::choice));
}

std::optional<Token> Sampler::sample(Shortlist& shortlist, std::span<const Token> history) {
  if (!start_from(shortlist, history)) return std::nullopt;
  return finish(first_cut_.value(), shortlist.scratch, history);
}

bool Sampler::start_from(Shortlist& shortlist, std::span<const Token> history) {
  if (!first_cut_) return false;
  candidates_ = shortlist.candidates;
  // A model's rows may be padded beyond its tokens.
  std::erase_if(candidates_, [&](const Candidate& any) { return any.token >= vocabulary_size_; });
  const auto is_broken = [](const Candidate& candidate) {
    return !std::isfinite(candidate.logit) && candidate.logit != kBanned;
  };
  if (std::any_of(candidates_.begin(), candidates_.end(), is_broken)) return false;

  std::vector<float>& logits = shortlist.scratch;
  if (std::ssize(logits) < vocabulary_size_) logits.resize(vocabulary_size_);
  add_logit_bias(options_, candidates_);
  for (size_t i = 0; i < *first_cut_; ++i) penalize(steps_[i], logits, history);
  // No logit has risen, so this leaves exactly the tokens of the whole row that are above it.
  const float ceiling = shortlist.ceiling;
  std::erase_if(candidates_, [&](const Candidate& other) { return other.logit <= ceiling; });

  if (steps_[*first_cut_] == SamplerStep::top_k) return std::ssize(candidates_) >= options_.top_k;
  if (steps_[*first_cut_] == SamplerStep::temperature) return is_gathered();
  // Min-p keeps the order that it is given, which in a whole row is that of the tokens.
  std::sort(candidates_.begin(), candidates_.end(),
            [](const Candidate& a, const Candidate& b) { return a.token < b.token; });
  return candidates_.size() >= min_keep() && min_p_floor(logits) > ceiling;
}

Token Sampler::finish(size_t first, std::span<float> logits, std::span<const Token> history) {
  draw_temperature_ = 1;
  for (size_t i = first; i < steps_.size(); ++i) {
    take_step(steps_[i], std::span(steps_).subspan(i + 1), logits, history);
  }
  gather(logits);
  return draw(random_number(seed_, history.size(), Purpose::choice), draw_temperature_).token;
}

void Sampler::take_step(SamplerStep step, std::span<const SamplerStep> later,
                        std::span<float> logits, std::span<const Token> history) {
  switch (step) {
    case SamplerStep::penalties:
    case SamplerStep::dry:
      return penalize(step, logits, history);
    case SamplerStep::top_n_sigma:
      return keep_within_sigmas(logits);
    case SamplerStep::top_k:
      return keep_likeliest(logits, options_.top_k);
    case SamplerStep::top_a: {
      // p >= a * p_max^2, where p / p_max = exp(logit - highest) and p_max = 1 / total.
      const float top = top_logit(logits);
      return keep_above(logits, floor_below(top, std::log(options_.top_a / weight(logits, top))));
    }
    case SamplerStep::tail_free:
      keep_likeliest(logits, std::max(kTailFreeCandidates, min_keep()));
      return cut_tail(candidates_, options_.tail_free, min_keep());
    case SamplerStep::typical:
      gather(logits);
      return keep_typical(candidates_, options_.typical_p, min_keep());
    case SamplerStep::top_p:
      return keep_top_p(logits, !later.empty() && later.front() == SamplerStep::min_p);
    case SamplerStep::min_p:
      return keep_above(logits, min_p_floor(logits));
    case SamplerStep::xtc:
      if (random_number(seed_, history.size(), Purpose::xtc) >= options_.xtc_probability) return;
      gather(logits);
      return exclude_top_choices(candidates_, options_.xtc_threshold, min_keep());
    case SamplerStep::temperature:
      return apply_temperature(logits, later.empty());
  }
}

size_t Sampler::min_keep() const { return std::max(options_.min_keep, 1); }

float Sampler::top_logit(std::span<const float> logits) const {
  return is_gathered() ? likeliest(candidates_).logit : highest_logit(logits);
}

float Sampler::min_p_floor(std::span<const float> logits) const {
  return floor_below(top_logit(logits), min_p_offset(options_));
}

double Sampler::weight(std::span<const float> logits, float top) const {
  return is_gathered() ? total_weight(candidates_, top) : total_weight(logits, top, 1);
}

void Sampler::gather(std::span<const float> logits) {
  if (!is_gathered()) keep_above(logits, kBanned);
}

void Sampler::keep_likeliest(std::span<const float> logits, size_t count) {
  if (is_gathered()) return keep_best(candidates_, count);
  select_best(logits, count, candidates_);
}

void Sampler::keep_above(std::span<const float> logits, float floor) {
  if (is_gathered()) return keep_from(candidates_, floor, min_keep());
  select_from(logits, floor, candidates_);
  if (candidates_.size() < min_keep()) select_best(logits, min_keep(), candidates_);
}

void Sampler::penalize(SamplerStep step, std::span<float> logits, std::span<const Token> history) {
  // The penalties find logits by token.
  for (const Candidate& candidate : candidates_) logits[candidate.token] = candidate.logit;
  if (step == SamplerStep::penalties && repeat_penalty_) {
    repeat_penalty_->apply(options_, history, logits);
  } else if (dry_penalty_) {
    dry_penalty_->apply(options_, history, logits);
  }
  for (Candidate& candidate : candidates_) candidate.logit = logits[candidate.token];
}

void Sampler::keep_within_sigmas(std::span<const float> logits) {
  std::vector<float> gathered;
  gathered.reserve(candidates_.size());
  for (const Candidate& candidate : candidates_) gathered.push_back(candidate.logit);
  const float top = top_logit(logits);
  const double sigma = standard_deviation(is_gathered() ? gathered : logits, top);
  keep_above(logits, floor_below(top, -options_.top_n_sigma * sigma));
}

void Sampler::keep_top_p(std::span<const float> logits, bool min_p_is_next) {
  const float top = top_logit(logits);
  const double total = weight(logits, top);
  if (!is_gathered()) {
    // Gather only what top-p and min-p can keep. Tokens that are each less likely than
    // (1 - top_p) / size add up to less than 1 - top_p, so all of them are outside the nucleus.
    double offset = std::log((1.0 - options_.top_p) * total / vocabulary_size_);
    if (min_p_is_next) offset = std::max(offset, min_p_offset(options_));
    keep_above(logits, floor_below(top, offset));
  }
  keep_nucleus(candidates_, options_.top_p * total, min_keep());
}

void Sampler::apply_temperature(std::span<float> logits, bool is_last) {
  double temperature = options_.temperature;
  if (options_.dynatemp_range > 0) {
    gather(logits);
    temperature = dynamic_temperature(options_, candidates_);
  }
  if (temperature <= 0) return keep_likeliest(logits, 1);
  if (options_.smoothing_factor > 0) {
    gather(logits);
    scale(candidates_, inverse_temperature(temperature));
    smooth(candidates_, options_.smoothing_factor);
  } else if (is_last) {
    draw_temperature_ = temperature;
  } else if (is_gathered()) {
    scale(candidates_, inverse_temperature(temperature));
  } else {
    scale(logits, inverse_temperature(temperature));
  }
}

Token Sampler::sample_by_mirostat(std::span<const float> logits, double uniform) {
  if (options_.temperature <= 0) {
    select_best(logits, 1, candidates_);
    return candidates_.front().token;
  }
  truncate_by_mirostat(logits);
  const Draw drawn = draw(uniform, options_.temperature);
  const double surprise = -std::log2(drawn.probability);
  surprise_limit_ -= options_.mirostat_eta * (surprise - options_.mirostat_tau);
  return drawn.token;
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

Sampler::Draw Sampler::draw(double uniform, double temperature) {
  const double highest = likeliest(candidates_).logit;
  const auto weight_of = [&](const Candidate& candidate) {
    return std::exp((candidate.logit - highest) / temperature);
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
