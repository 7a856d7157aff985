#include "engine/phrase_guard.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "sampling/logits.h"

namespace suri {

PhraseGuard::PhraseGuard(std::vector<std::string> phrases, PieceOf text_of)
    : finder_(std::make_shared<PhraseFinder>(std::move(phrases))), text_of_(std::move(text_of)) {}

PhraseGuard::Place PhraseGuard::after(const Place& place, Token token) const {
  Place next{place.state, place.bytes};
  for (const char byte : text_of_(token)) {
    next.state = finder_->step(next.state, byte);
    ++next.bytes;
    if (finder_->found(next.state) > 0) break;
  }
  return next;
}

bool PhraseGuard::completes_a_phrase(Token token) const {
  return finder_->found(after(places_.back(), token).state) > 0;
}

void PhraseGuard::apply(std::span<float> logits) const {
  if (!has_bans()) return;
  for (const Token token : places_.back().banned) logits[token] = kBanned;
  for (Token token = 0; is_last_try() && token < std::ssize(logits); ++token) {
    if (completes_a_phrase(token)) logits[token] = kBanned;
  }
  if (std::all_of(logits.begin(), logits.end(), [](float logit) { return logit == kBanned; })) {
    fail("every token that is allowed next leads to a banned phrase");
  }
}

int PhraseGuard::push(Token token) {
  places_.back().chosen = token;
  const Place next = after(places_.back(), token);
  if (const int length = finder_->found(next.state)) return go_back(next.bytes - length);

  const bool is_final = is_last_try();
  places_.push_back(next);
  if (returns_.size() < places_.size()) returns_.push_back(0);
  const int64_t undecided = next.bytes - finder_->begun(next.state);
  while (held() > 0 && (is_final || places_[1].bytes <= undecided || held() > kMostHeld)) {
    places_.pop_front();
    returns_.pop_front();
  }
  return 0;
}

/// To the token that holds `byte`, or if that has been let go, to the first that has not.
int PhraseGuard::go_back(int64_t byte) {
  int abandoned = 1;
  for (; held() > 0 && places_.back().bytes > byte; ++abandoned) places_.pop_back();
  places_.back().banned.push_back(places_.back().chosen);
  ++returns_[held()];
  return abandoned;
}

}  // namespace suri
