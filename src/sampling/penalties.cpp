#include "sampling/penalties.h"

#include <algorithm>
#include <cmath>

namespace suri {
namespace {

void change(float& logit, double value) {
  if (std::isfinite(logit)) logit = saturated(value);
}

void add_bias(float& logit, float bias) {
  if (bias == kBanned) {
    logit += bias;
  } else {
    change(logit, static_cast<double>(logit) + bias);
  }
}

std::span<const Token> recent(std::span<const Token> history, int last_n) {
  return last_n < 0 ? history : history.last(std::min<size_t>(last_n, history.size()));
}

/// Sets `matches[shift]` to the length of the common suffix of `tokens` and `tokens` without its
/// last `shift`, and `matches[0]` to zero. This is the Z-algorithm run backwards: linear time.
void match_suffixes(std::span<const Token> tokens, std::vector<size_t>& matches) {
  const size_t size = tokens.size();
  const auto from_end = tokens.rbegin();
  matches.assign(size, 0);
  size_t known_shift = 0;  // the match that reaches furthest back, and how far that is
  size_t known_end = 0;
  for (size_t shift = 1; shift < size; ++shift) {
    size_t length =
        shift < known_end ? std::min(matches[shift - known_shift], known_end - shift) : 0;
    while (shift + length < size && from_end[static_cast<ptrdiff_t>(length)] ==
                                        from_end[static_cast<ptrdiff_t>(shift + length)]) {
      ++length;
    }
    matches[shift] = length;
    if (shift + length > known_end) {
      known_shift = shift;
      known_end = shift + length;
    }
  }
}

}  // namespace

LogitBias merged_logit_bias(LogitBias biases) {
  std::stable_sort(biases.begin(), biases.end(),
                   [](const auto& a, const auto& b) { return a.first < b.first; });
  LogitBias merged;
  for (const auto& [token, bias] : biases) {
    if (merged.empty() || merged.back().first != token) merged.emplace_back(token, 0);
    add_bias(merged.back().second, bias);
  }
  return merged;
}

void add_logit_bias(const SamplingOptions& options, std::span<float> logits) {
  for (const auto& [token, bias] : options.logit_bias) add_bias(logits[token], bias);
}

void add_logit_bias(const SamplingOptions& options, Candidates& candidates) {
  const auto& biases = options.logit_bias;
  for (Candidate& candidate : candidates) {
    const auto entry = std::partition_point(biases.begin(), biases.end(), [&](const auto& other) {
      return other.first < candidate.token;
    });
    if (entry != biases.end() && entry->first == candidate.token) {
      add_bias(candidate.logit, entry->second);
    }
  }
}

bool RepeatPenalty::is_on(const SamplingOptions& options) {
  return options.repeat_last_n != 0 &&
         (options.repeat_penalty != 1 || options.frequency_penalty != 0 ||
          options.presence_penalty != 0);
}

void RepeatPenalty::apply(const SamplingOptions& options, std::span<const Token> history,
                          std::span<float> logits) {
  const std::span<const Token> window = recent(history, options.repeat_last_n);
  for (const Token token : window) ++counts_.at(token);
  const double whole = options.repeat_penalty;
  const bool is_sloped = whole > 1 && options.repeat_slope > 0 && options.repeat_slope < 1;
  const double older = is_sloped ? 1 + (whole - 1) * options.repeat_slope : whole;
  // From the end, so that a token is met at its latest place.
  for (size_t place = window.size(); place-- > 0;) {
    const Token token = window[place];
    const double count = std::exchange(counts_[token], 0);
    if (count == 0) continue;
    const double penalty = 2 * place >= window.size() ? whole : older;
    const double logit = logits[token];
    const double scaled = logit > 0 ? logit / penalty : logit * penalty;
    change(logits[token], scaled - count * options.frequency_penalty - options.presence_penalty);
  }
}

bool DryPenalty::is_on(const SamplingOptions& options) {
  return options.dry_multiplier != 0 && options.dry_base >= 1 && options.dry_penalty_last_n != 0;
}

DryPenalty::DryPenalty(const SamplingOptions& options, int vocabulary_size, const PieceOf& piece_of)
    : piece_starts_(vocabulary_size + 1), longest_run_(vocabulary_size, -1) {
  for (const std::string& breaker : options.dry_sequence_breakers) {
    if (!breaker.empty()) breakers_.push_back(breaker);
  }
  for (Token token = 0; token < vocabulary_size; ++token) {
    pieces_ += piece_of(token);
    piece_starts_[token + 1] = pieces_.size();
  }
}

std::string_view DryPenalty::piece(Token token) const {
  const size_t start = piece_starts_.at(token);
  return std::string_view(pieces_).substr(start, piece_starts_.at(token + 1) - start);
}

bool DryPenalty::holds_breaker(Token token) const {
  return std::any_of(breakers_.begin(), breakers_.end(), [&](const std::string& breaker) {
    return piece(token).find(breaker) != std::string_view::npos;
  });
}

size_t DryPenalty::tokens_since_breaker(std::span<const Token> tokens) const {
  // Searching the text finds a breaker however it was split into tokens.
  std::string text;
  for (const Token token : tokens) text += piece(token);
  size_t breaker_end = 0;
  for (const std::string& breaker : breakers_) {
    const size_t start = text.rfind(breaker);
    if (start != std::string::npos) breaker_end = std::max(breaker_end, start + breaker.size());
  }
  size_t passed = 0;
  for (size_t offset = 0; offset < breaker_end; ++passed) offset += piece(tokens[passed]).size();
  return tokens.size() - passed;
}

void DryPenalty::apply(const SamplingOptions& options, std::span<const Token> history,
                       std::span<float> logits) {
  const std::span<const Token> window = recent(history, options.dry_penalty_last_n);
  if (window.size() <= static_cast<size_t>(options.dry_allowed_length)) return;

  match_suffixes(window, matches_);
  // A breaker matters only if it ends within the longest match.
  const size_t reach = *std::max_element(matches_.begin(), matches_.end()) + kMaxBreakerBytes;
  const size_t limit = tokens_since_breaker(window.last(std::min(reach, window.size())));

  for (size_t shift = 1; shift < window.size(); ++shift) {
    int& longest = longest_run_.at(window[window.size() - shift]);
    longest = std::max(longest, static_cast<int>(std::min(matches_[shift], limit)));
  }
  for (const Token token : window.subspan(1)) {
    const int run = std::exchange(longest_run_[token], -1);
    if (run < options.dry_allowed_length || holds_breaker(token)) continue;
    const double growth = std::pow(options.dry_base, run - options.dry_allowed_length);
    change(logits[token], logits[token] - options.dry_multiplier * growth);
  }
}

}  // namespace suri
