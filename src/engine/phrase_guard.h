#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/phrase_finder.h"
#include "sampling/penalties.h"

namespace suri {

/// Keeps banned phrases out of one reply: it says which tokens must be held back, which must be
/// abandoned, and which may not be chosen in their place. Copies share the phrases.
class PhraseGuard {
 public:
  /// After this many returns to one position, the token chosen there is final.
  static constexpr int kMostReturns = 16;
  /// Only tokens that show no text can make a phrase longer than this.
  static constexpr int kMostHeld = PhraseFinder::kMaxPhraseBytes;

  /// `text_of` gives what a token adds to the reply. Throws as `PhraseFinder` does.
  PhraseGuard(std::vector<std::string> phrases, PieceOf text_of);

  bool has_phrases() const { return !finder_->empty(); }
  size_t bytes() const { return finder_->bytes(); }
  /// How many of the last tokens may yet be abandoned.
  int held() const { return static_cast<int>(places_.size()) - 1; }

  /// Whether `apply` may change anything.
  bool has_bans() const { return !places_.back().banned.empty() || is_last_try(); }
  bool completes_a_phrase(Token token) const;
  /// Bans the tokens that may not come next. Throws `Error` if that leaves none.
  void apply(std::span<float> logits) const;
  /// Adds a token. If it completes a phrase, returns how many tokens are abandoned, itself
  /// included; otherwise zero.
  int push(Token token);

 private:
  /// A position in the reply, and the text before it.
  struct Place {
    PhraseFinder::State state = 0;
    int64_t bytes = 0;
    Token chosen = 0;
    std::vector<Token> banned;
  };

  /// Reads `token` from `place`, to its end or to that of the first phrase.
  Place after(const Place& place, Token token) const;
  bool is_last_try() const { return returns_[held()] >= kMostReturns; }
  int go_back(int64_t byte);

  std::shared_ptr<const PhraseFinder> finder_;
  PieceOf text_of_;
  /// The held tokens' places, then the next token's.
  std::deque<Place> places_{1};
  /// How often the reply has gone back to each position, from the first place on. Unlike a ban, a
  /// count outlives the tokens before it: that is what bounds the work.
  std::deque<int> returns_{0};
};

}  // namespace suri
