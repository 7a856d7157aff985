#pragma once

// The steps that change the logits of given tokens. They keep a finite logit finite and
// leave any other as it is, so that they neither lift a ban nor hide a broken model.

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sampling/logits.h"
#include "suri/sampling.h"

namespace suri {

/// The bytes that a token stands for.
using PieceOf = std::function<std::string_view(Token)>;

using LogitBias = decltype(SamplingOptions::logit_bias);

/// One entry a token, in their order, so that no list costs more than a pass over the vocabulary.
LogitBias merged_logit_bias(LogitBias biases);

/// The biases must have been merged.
void add_logit_bias(const SamplingOptions& options, std::span<float> logits);
void add_logit_bias(const SamplingOptions& options, Candidates& candidates);

/// The repetition, frequency and presence penalties.
class RepeatPenalty {
 public:
  static bool is_on(const SamplingOptions& options);

  explicit RepeatPenalty(int vocabulary_size) : counts_(vocabulary_size) {}

  void apply(const SamplingOptions& options, std::span<const Token> history,
             std::span<float> logits);

 private:
  std::vector<int> counts_;  // by token; zeros between calls
};

/// DRY ("don't repeat yourself"): penalises each token that would extend a run of tokens that the
/// history already holds, exponentially in the run's length.
class DryPenalty {
 public:
  static constexpr size_t kMaxBreakers = 256;
  static constexpr size_t kMaxBreakerBytes = 256;

  static bool is_on(const SamplingOptions& options);

  DryPenalty(const SamplingOptions& options, int vocabulary_size, const PieceOf& piece_of);

  void apply(const SamplingOptions& options, std::span<const Token> history,
             std::span<float> logits);
  size_t bytes() const {
    return pieces_.size() + piece_starts_.size() * (sizeof(size_t) + sizeof(int));
  }

 private:
  std::string_view piece(Token token) const;
  bool holds_breaker(Token token) const;
  /// How many of the last tokens come after the last breaker's end.
  size_t tokens_since_breaker(std::span<const Token> tokens) const;

  std::vector<std::string> breakers_;
  std::string pieces_;
  std::vector<size_t> piece_starts_;  // by token, and one more
  std::vector<size_t> matches_;
  std::vector<int> longest_run_;  // by token; -1 between calls
};

}  // namespace suri
