#pragma once

// The samplers as their definitions read, with full sorts and quadratic searches. It shares no
// code with src/sampling.

#include <algorithm>
#include <array>
#include <cmath>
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

inline Entries truncate(const SamplingOptions& options, Entries entries) {
  const auto keep = [&](int count) { entries = first(entries, std::max(count, options.min_keep)); };
  if (options.top_k > 0) entries = first(entries, options.top_k);
  if (options.typical_p < 1) {
    double entropy = 0;
    for (const Entry& e : entries) entropy -= e.p * std::log(e.p);
    std::stable_sort(entries.begin(), entries.end(), [&](const Entry& a, const Entry& b) {
      return std::abs(-std::log(a.p) - entropy) < std::abs(-std::log(b.p) - entropy);
    });
    keep(count_to_reach(entries, options.typical_p));
  }
  if (options.top_p < 1) keep(count_to_reach(entries, options.top_p));
  keep(count_from(entries, options.min_p * entries[0].p));
  return entries;
}

/// The chance of each token being the first that a sampler chooses.
inline std::vector<double> distribution(const SamplingOptions& options, std::vector<float> logits,
                                        const std::vector<Token>& history) {
  for (const auto& [token, bias] : options.logit_bias) logits[token] += bias;
  const std::vector<Token> window = last(history, options.repeat_last_n);
  Entries entries;
  for (Token token = 0; token < std::ssize(logits); ++token) {
    double logit = logits[token];
    const int count = std::count(window.begin(), window.end(), token);
    if (options.mirostat == 0 && count > 0) {
      logit *= logit > 0 ? 1 / options.repeat_penalty : options.repeat_penalty;
      logit -= count * options.frequency_penalty + options.presence_penalty;
    }
    if (options.mirostat == 0) logit -= dry_penalty(options, history, token);
    if (std::isfinite(logit)) entries.push_back({token, logit});
  }
  entries = softmax(entries);

  std::vector<double> chances(logits.size());
  const auto add = [&](const Entries& kept, double share) {
    if (options.temperature <= 0) return void(chances[kept[0].token] += share);
    for (const Entry& e : softmax(kept, options.temperature)) chances[e.token] += share * e.p;
  };
  if (options.mirostat != 0) {
    add(mirostat(options, entries, logits.size()), 1);
    return chances;
  }
  entries = truncate(options, entries);
  add(entries, 1 - options.xtc_probability);
  const int excluded = std::max(count_from(entries, options.xtc_threshold) - 1, 0);
  if (std::ssize(entries) - excluded >= options.min_keep) {
    entries.erase(entries.begin(), entries.begin() + excluded);
  }
  add(entries, options.xtc_probability);
  return chances;
}

}  // namespace suri::plain
