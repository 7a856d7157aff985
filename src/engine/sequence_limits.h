#pragma once

#include <span>
#include <string_view>

#include "base/error.h"
#include "suri/token.h"

namespace suri {

/// What a loaded model accepts as a sequence.
struct Limits {
  /// Tokens that both the tokenizer and the weights know.
  int vocabulary = 0;
  int context = 0;

  /// Throws unless the engine can compute `tokens`; `what` names them in the message.
  void check(std::span<const Token> tokens, std::string_view what) const {
    if (tokens.empty()) fail("{} has no tokens", what);
    if (std::ssize(tokens) > context) {
      fail("{} has {} tokens, more than the context of {}", what, tokens.size(), context);
    }
    for (const Token token : tokens) {
      if (token < 0 || token >= vocabulary) {
        fail("{} has the token {}, outside the vocabulary of {}", what, token, vocabulary);
      }
    }
  }
};

}  // namespace suri
