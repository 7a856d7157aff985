#pragma once

// The samplers as their definitions read, with full sorts and quadratic searches. It shares no
// code with src/sampling.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <string_view>
#include <vector>

#include "suri/sampling.h"

namespace suri::plain {

inline constexpr std::array<std::string_view, 7> kPieces = {"a", "b", "c", "ba", "x", "y", ".\n"};

inline std::string_view piece_of(Token token) { return kPieces[token % kPieces.size()]; }

inline std::vector<Token> last(const std::vector<Token>& tokens, int count) {
  if (count < 0 || count >= std::ssize(tokens)) return tokens;
  return {tokens.end() - count, tokens.end()};
}

inline double dry_penalty(const SamplingOptions& options, const std::vector<Token>& history,
                          Token token) {
  const std::vector<Token> window = last(history, options.dry_penalty_last_n);
  const int size = window.size();
  int since_breaker = size;
  std::string text;
  for (int i = 0; i < size; ++i) {
    for (const char byte : piece_of(window[i])) {
      text += byte;
      for (const std::string& breaker : options.dry_sequence_breakers) {
        if (!breaker.empty() && text.ends_with(breaker)) since_breaker = size - 1 - i;
      }
    }
  }
  for (const std::string& breaker : options.dry_sequence_breakers) {
    if (!breaker.empty() && piece_of(token).find(breaker) != std::string::npos) return 0;
  }
  int longest = -1;
  for (int i = 1; i < size; ++i) {
    int run = 0;
    while (run < i && run < since_breaker && window[i - 1 - run] == window[size - 1 - run]) ++run;
    if (window[i] == token) longest = std::max(longest, run);
  }
  if (longest < options.dry_allowed_length) return 0;
  return options.dry_multiplier * std::pow(options.dry_base, longest - options.dry_allowed_length);
}

struct Entry {
  Token token;
  double logit;
  double p;
};
using Entries = std::vector<Entry>;

/// Sorted, likeliest first, and with probabilities.
inline Entries softmax(Entries entries, double temperature = 1) {
  std::stable_sort(entries.begin(), entries.end(),
                   [](const Entry& a, const Entry& b) { return a.logit > b.logit; });
  double total = 0;
  for (Entry& e : entries) total += e.p = std::exp((e.logit - entries[0].logit) / temperature);
  for (Entry& e : entries) e.p /= total;
  return entries;
}

inline Entries first(Entries entries, int count) {
  entries.resize(std::clamp<int>(count, 1, entries.size()));
  return softmax(entries);
}

inline int count_to_reach(const Entries& entries, double mass) {
  int count = 0;
  for (double sum = 0; count < std::ssize(entries) && sum < mass;) sum += entries[count++].p;
  return count;
}

inline int count_from(const Entries& entries, double least) {
  return std::count_if(entries.begin(), entries.end(), [&](Entry e) { return e.p >= least; });
}

inline Entries mirostat(const SamplingOptions& options, Entries entries, double size) {
  if (options.temperature <= 0) return entries;
  entries = softmax(entries, options.temperature);
  const double mu = 2 * options.mirostat_tau;
  if (options.mirostat == 2) return first(entries, count_from(entries, std::exp2(-mu)));
  double products = 0;
  double squares = 0;
  for (size_t i = 0; i < 99 && i + 1 < entries.size(); ++i) {
    const double t = std::log((i + 2.0) / (i + 1.0));
    products += t * std::log(entries[i].p / entries[i + 1].p);
    squares += t * t;
  }
  const double s = products / squares;
  const double k = std::pow((s - 1) * std::exp2(mu) / (1 - std::pow(size, 1 - s)), 1 / s);
  return first(entries, std::min(k, size));
}

inline double entropy(const Entries& entries) {
  double sum = 0;
  for (const Entry& e : entries) sum -= e.p > 0 ? e.p * std::log(e.p) : 0;
  return sum;
}

inline int count_within_sigmas(const Entries& entries, double sigmas) {
  double mean = 0;
  double variance = 0;
  for (const Entry& e : entries) mean += e.logit / entries.size();
  for (const Entry& e : entries) variance += std::pow(e.logit - mean, 2) / entries.size();
  const double least = entries[0].logit - sigmas * std::sqrt(variance);
  return std::count_if(entries.begin(), entries.end(), [&](Entry e) { return e.logit >= least; });
}

inline int count_before_tail(const Entries& entries, double share, int min_keep) {
  std::vector<double> slopes;
  std::vector<double> bends;
  for (size_t i = 1; i < entries.size(); ++i) slopes.push_back(entries[i - 1].p - entries[i].p);
  for (size_t i = 1; i < slopes.size(); ++i) bends.push_back(std::abs(slopes[i - 1] - slopes[i]));
  for (int i = std::max(min_keep, 1); i < std::ssize(bends); ++i) {
    const double passed = std::accumulate(bends.begin(), bends.begin() + i + 1, 0.0);
    if (passed > share * std::accumulate(bends.begin(), bends.end(), 0.0)) return i;
  }
  return entries.size();
}

inline Entries tempered(const SamplingOptions& options, Entries entries) {
  double temperature = options.temperature;
  if (options.dynatemp_range > 0 && entries.size() > 1) {
    const double least = std::max(0.0, temperature - options.dynatemp_range);
    const double share = entropy(entries) / std::log(entries.size());
    temperature = std::lerp(least, temperature + options.dynatemp_range,
                            std::pow(share, options.dynatemp_exponent));
  }
  if (temperature <= 0) return first(entries, 1);
  for (Entry& e : entries) e.logit /= temperature;
  const double top = entries[0].logit;
  if (options.smoothing_factor > 0) {
    for (Entry& e : entries) e.logit = top - options.smoothing_factor * std::pow(e.logit - top, 2);
  }
  return softmax(entries);
}

/// `entries` and the result are as `softmax` leaves them.
inline Entries take_step(SamplerStep step, const SamplingOptions& options, Entries entries,
                         const std::vector<Token>& history) {
  const auto keep = [&](int count) { return first(entries, std::max(count, options.min_keep)); };
  const double top = entries[0].p;
  switch (step) {
    case SamplerStep::penalties:
      for (Entry& e : entries) {
        const std::vector<Token> window = last(history, options.repeat_last_n);
        const int count = std::count(window.begin(), window.end(), e.token);
        if (count == 0) continue;
        const bool is_recent =
            std::count(window.begin() + (std::ssize(window) + 1) / 2, window.end(), e.token) > 0;
        double penalty = options.repeat_penalty;
        if (!is_recent && penalty > 1) penalty = 1 + (penalty - 1) * options.repeat_slope;
        e.logit *= e.logit > 0 ? 1 / penalty : penalty;
        e.logit -= count * options.frequency_penalty + options.presence_penalty;
      }
      return softmax(entries);
    case SamplerStep::dry:
      for (Entry& e : entries) e.logit -= dry_penalty(options, history, e.token);
      return softmax(entries);
    case SamplerStep::top_n_sigma:
      if (options.top_n_sigma <= 0) return entries;
      return keep(count_within_sigmas(entries, options.top_n_sigma));
    case SamplerStep::top_k:
      return options.top_k > 0 ? first(entries, options.top_k) : entries;
    case SamplerStep::top_a:
      return keep(count_from(entries, options.top_a * top * top));
    case SamplerStep::tail_free:
      if (options.tail_free >= 1) return entries;
      return keep(count_before_tail(entries, options.tail_free, options.min_keep));
    case SamplerStep::typical: {
      if (options.typical_p >= 1) return entries;
      const double usual = entropy(entries);
      std::stable_sort(entries.begin(), entries.end(), [&](const Entry& a, const Entry& b) {
        return std::abs(-std::log(a.p) - usual) < std::abs(-std::log(b.p) - usual);
      });
      return keep(count_to_reach(entries, options.typical_p));
    }
    case SamplerStep::top_p:
      return options.top_p < 1 ? keep(count_to_reach(entries, options.top_p)) : entries;
    case SamplerStep::min_p:
      return keep(count_from(entries, options.min_p * top));
    case SamplerStep::xtc: {
      const int excluded = std::max(count_from(entries, options.xtc_threshold) - 1, 0);
      if (std::ssize(entries) - excluded < options.min_keep) return entries;
      return softmax({entries.begin() + excluded, entries.end()});
    }
    case SamplerStep::temperature:
      break;
  }
  return tempered(options, entries);
}

inline std::vector<SamplerStep> all_steps() {
  using enum SamplerStep;
  return {penalties, dry,   top_n_sigma, top_k, top_a,      tail_free,
          typical,   top_p, min_p,       xtc,   temperature};
}

/// The chance of each token being the first that a sampler chooses.
inline std::vector<double> distribution(const SamplingOptions& options, std::vector<float> logits,
                                        const std::vector<Token>& history) {
  for (const auto& [token, bias] : options.logit_bias) logits[token] += bias;
  Entries entries;
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (std::isfinite(logits[token])) entries.push_back({token, logits[token]});
  }
  entries = softmax(entries);

  std::vector<double> chances(logits.size());
  const auto add = [&](const Entries& kept, double share) {
    for (const Entry& e : kept) chances[e.token] += share * e.p;
  };
  if (options.mirostat != 0) {
    add(tempered({.temperature = options.temperature}, mirostat(options, entries, logits.size())),
        1);
    return chances;
  }
  std::vector<SamplerStep> order = options.order.value_or(all_steps());
  if (options.temperature <= 0 && options.dynatemp_range <= 0) {
    order.push_back(SamplerStep::temperature);
  }
  for (const bool uses_xtc : {false, true}) {
    Entries kept = entries;
    for (const SamplerStep step : order) {
      if (step != SamplerStep::xtc || uses_xtc) kept = take_step(step, options, kept, history);
    }
    add(kept, uses_xtc ? options.xtc_probability : 1 - options.xtc_probability);
  }
  return chances;
}

}  // namespace suri::plain
