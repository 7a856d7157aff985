#include "engine/token_chooser.h"

#include <algorithm>
#include <utility>

#include "sampling/logprobs.h"
#include "suri/error.h"

namespace suri {

TokenChooser::TokenChooser(const ReplyRules& rules, uint64_t seed)
    : rules_(rules),
      request_(rules.request),
      phrases_(rules.phrases),
      sampler_(rules.sampler),
      mask_seconds_(rules.first_mask_seconds) {
  sampler_.reseed(seed);
  if (!rules.constraint) return;
  constraint_ =
      std::make_shared<grammar::Constraint>(rules.constraint->fresh(rules.constraint_memory));
}

void TokenChooser::order_mask() {
  if (constraint_->has_mask()) return;
  mask_search_ = std::make_shared<Chore>([constraint = constraint_] { constraint->find_mask(); });
}

bool TokenChooser::has_mask() {
  if (mask_search_) mask_search_->run();
  return constraint_ && constraint_->has_mask();
}

bool TokenChooser::grammar_goes_on() {
  if (const std::shared_ptr<Chore> search = std::exchange(mask_search_, nullptr)) {
    search->run();
    search->rethrow_its_error();
    // A slow mask is forgotten slowly, since a grammar may mix slow ones with quick ones.
    constexpr double kRemembered = 0.9;
    mask_seconds_ = std::max(search->seconds(), kRemembered * mask_seconds_);
  }
  return !constraint_ || !constraint_->finished();
}

TokenChooser::Choice TokenChooser::choose(std::span<float> logits, std::span<const Token> history,
                                          std::optional<Token> forced) {
  if (!grammar_goes_on()) return {};
  if (request_.top_logprobs) own_logits_.assign(logits.begin(), logits.end());
  if (request_.steer && !request_.steer(history, logits)) return {};
  if (constraint_) constraint_->apply(logits);
  if (phrases_.has_phrases()) allowed_logits_.assign(logits.begin(), logits.end());
  for (;; std::copy(allowed_logits_.begin(), allowed_logits_.end(), logits.begin())) {
    phrases_.apply(logits);
    memories_.push_back(sampler_.memory());
    const bool is_forced = forced && *forced < rules_.vocabulary && logits[*forced] != kBanned;
    const Token token = is_forced ? *forced : sampler_.sample(logits, history);
    const int abandoned = phrases_.push(token);
    if (abandoned == 0) {
      accept(token);
      return {describe(token)};
    }
    forget(abandoned);
    if (abandoned > 1) return {.abandoned = abandoned - 1};
  }
}

std::optional<Token> TokenChooser::choose(Shortlist& shortlist, std::span<const Token> history) {
  if (request_.top_logprobs || request_.steer || !grammar_goes_on() || phrases_.has_bans()) {
    return std::nullopt;
  }
  apply_grammar(shortlist);
  const std::optional<Token> token = sampler_.sample(shortlist, history);
  if (!token || phrases_.completes_a_phrase(*token)) return std::nullopt;
  memories_.push_back(sampler_.memory());  // which a shortlist never changes
  phrases_.push(*token);
  accept(*token);
  return token;
}

void TokenChooser::apply_grammar(Shortlist& shortlist) const {
  if (!constraint_) return;
  std::erase_if(shortlist.candidates, [&](const Candidate& candidate) {
    return candidate.token >= rules_.vocabulary || !constraint_->allows(candidate.token);
  });
}

void TokenChooser::accept(Token token) {
  memories_.erase(memories_.begin(), memories_.end() - held());
  if (!constraint_ || rules_.tokenizer.ends_reply(token)) return;
  constraint_->accept(token, held());
  order_mask();
}

/// The last of these tokens was sampled but not accepted.
void TokenChooser::forget(int count) {
  sampler_.restore(*(memories_.end() - count));
  memories_.erase(memories_.end() - count, memories_.end());
  if (!constraint_ || count == 1) return;
  constraint_->take_back(count - 1);
  order_mask();
}

GeneratedToken TokenChooser::describe(Token token) const {
  if (!request_.top_logprobs) return {token};
  const float log_total = log_sum_exp(own_logits_);
  return {token, own_logits_[token] - log_total,
          top_logprobs(own_logits_, log_total, *request_.top_logprobs)};
}

std::optional<Token> TokenChooser::imitate(std::span<float> logits, std::span<const Token> history,
                                           bool is_next) {
  const Sampler::Memory memory = sampler_.memory();
  std::optional<Token> token;
  try {
    if (is_next && has_mask()) constraint_->apply(logits);
    token = sampler_.sample(logits, history);
  } catch (const Error&) {
    token.reset();  // whether the reply fails is for the model's own logits to decide
  }
  sampler_.restore(memory);
  return token && rules_.tokenizer.ends_reply(*token) ? std::nullopt : token;
}

std::optional<Token> TokenChooser::imitate(Shortlist& shortlist, std::span<const Token> history,
                                           bool is_next) {
  if (is_next && has_mask()) apply_grammar(shortlist);
  const std::optional<Token> token = sampler_.sample(shortlist, history);
  return token && rules_.tokenizer.ends_reply(*token) ? std::nullopt : token;
}

}  // namespace suri
