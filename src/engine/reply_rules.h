#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "engine/grammar_tokens.h"
#include "engine/phrase_guard.h"
#include "engine/thought_budget.h"
#include "sampling/sampler.h"
#include "suri/request.h"
#include "text/reply_text.h"

namespace suri {

/// All that is compiled from a request, once, on the thread that submits it. Each of the request's
/// replies starts from copies of these parts, and the copies share whatever is large.
struct ReplyRules {
  /// Throws if the request is invalid. It is to have this many `replies`.
  ReplyRules(Request given, const Tokenizer& words, GrammarTokens& grammar_tokens,
             int vocabulary_size, size_t replies);
  ReplyRules(const ReplyRules&) = delete;
  ReplyRules& operator=(const ReplyRules&) = delete;

  /// What a token adds to a reply.
  std::string_view text_of(Token token) const;

  /// Without what the parts below were made of.
  Request request;
  const Tokenizer& tokenizer;
  int vocabulary;
  Sampler sampler;
  PhraseGuard phrases;
  ReplyText text;
  std::optional<ThoughtBudget> thought_budget;
  std::optional<grammar::Constraint> constraint;
  /// What each reply's constraint may keep of its past work.
  size_t constraint_memory;
  /// The best guess at what a mask will cost.
  double first_mask_seconds = 0;
  /// About how much memory all of this takes.
  uint64_t bytes;
};

}  // namespace suri
