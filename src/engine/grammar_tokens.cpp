#include "engine/grammar_tokens.h"

namespace suri {

const grammar::TokenIndex& GrammarTokens::get(const Tokenizer& tokenizer, int vocabulary) {
  using Kind = grammar::TokenText::Kind;
  const std::lock_guard lock(mutex_);
  if (index_) return *index_;
  std::vector<grammar::TokenText> texts;
  texts.reserve(vocabulary);
  for (Token token = 0; token < vocabulary; ++token) {
    const Kind kind = tokenizer.piece(token, false).empty() ? Kind::control : Kind::text;
    texts.push_back({tokenizer.piece(token, true), tokenizer.ends_reply(token) ? Kind::end : kind});
  }
  return index_.emplace(std::move(texts));
}

}  // namespace suri
