#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/chore.h"
#include "engine/reply_rules.h"

namespace suri {

/// Turns logits into the tokens of one reply: by the request's `steer`, grammar, banned phrases and
/// sampler, in that order.
class TokenChooser {
 public:
  /// With neither of these, the reply ends here.
  struct Choice {
    std::optional<GeneratedToken> token;
    /// The last this many tokens began a banned phrase, and are forgotten.
    int abandoned = 0;
  };

  /// `rules` must outlive the chooser.
  TokenChooser(const ReplyRules& rules, uint64_t seed);

  /// Whether the grammar lets nothing follow the tokens so far.
  bool grammar_is_exhausted() const { return constraint_ && constraint_->exhausted(); }
  /// The search for the grammar's next mask, if one is due. Choosing waits for it.
  const std::shared_ptr<Chore>& mask_search() const { return mask_search_; }
  double mask_seconds() const { return mask_seconds_; }
  /// How many of the last tokens may yet be abandoned.
  int held() const { return phrases_.held(); }
  void reseed(uint64_t seed) { sampler_.reseed(seed); }

  /// `history` is the prompt and the reply so far. Overwrites `logits`. A `forced` token takes the
  /// place of the sampler's, unless it is not allowed.
  Choice choose(std::span<float> logits, std::span<const Token> history,
                std::optional<Token> forced = {});
  /// The same choice, if `shortlist` proves it. Otherwise nothing has changed but the shortlist.
  std::optional<Token> choose(Shortlist& shortlist, std::span<const Token> history);
  /// What the sampler would draw from another model's logits, if that lets the reply go on. It
  /// changes no later choice. The grammar is known only for the token that `is_next`.
  std::optional<Token> imitate(std::span<float> logits, std::span<const Token> history,
                               bool is_next);
  /// The same, if `shortlist` proves it.
  std::optional<Token> imitate(Shortlist& shortlist, std::span<const Token> history, bool is_next);

 private:
  /// Waits for the mask, and says whether it lets the reply go on. Throws what its search did.
  bool grammar_goes_on();
  /// Waits for it too, but only says whether there is one.
  bool has_mask();
  void order_mask();
  void apply_grammar(Shortlist& shortlist) const;
  GeneratedToken describe(Token token) const;
  void accept(Token token);
  void forget(int count);

  const ReplyRules& rules_;
  const Request& request_;
  PhraseGuard phrases_;
  Sampler sampler_;
  /// Null if there is no grammar. A search that is under way keeps it alive, and until the search
  /// is done nothing else may use it.
  std::shared_ptr<grammar::Constraint> constraint_;
  std::shared_ptr<Chore> mask_search_;
  double mask_seconds_;
  std::deque<Sampler::Memory> memories_;  // from before each held token
  std::vector<float> own_logits_;         // as the model gave them
  std::vector<float> allowed_logits_;     // for choosing again
};

}  // namespace suri
