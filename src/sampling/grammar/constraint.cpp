#include "sampling/grammar/constraint.h"

#include <algorithm>
#include <cassert>
#include <deque>
#include <unordered_map>

#include "base/error.h"
#include "sampling/grammar/distinct_items.h"
#include "sampling/grammar/gbnf.h"
#include "sampling/grammar/masker.h"
#include "sampling/grammar/schema.h"
#include "sampling/grammar/triggers.h"

namespace suri::grammar {
namespace {

constexpr size_t kMaxCachedMasks = 256;

std::shared_ptr<const Grammar> read_grammar(const Request& request, const TokenIndex& tokens) {
  if (request.json_schema.empty())
    return std::make_shared<Grammar>(parse_gbnf(request.grammar, tokens));
  if (!request.grammar.empty()) fail("give either a grammar or a JSON schema, not both");
  // Models leave a blank line after their reasoning.
  const char* root =
      request.grammar_triggers.empty() ? "root ::= json\n" : "root ::= [ \\n]{0,4} json\n";
  return std::make_shared<Grammar>(
      parse_gbnf(root + schema_rules(request.json_schema, "json"), tokens));
}

}  // namespace

/// What may come next.
struct Choices {
  TokenMask allowed;
  bool finished = false;
  bool stuck = false;
};

template <class Key>
class ChoiceCache {
 public:
  /// Null if they are not known.
  std::shared_ptr<const Choices> find(const Key& key) const {
    const auto found = known_.find(key);
    return found == known_.end() ? nullptr : found->second;
  }

  std::shared_ptr<const Choices> add(const Key& key, Choices choices) {
    if (known_.size() == kMaxCachedMasks) clear();
    return known_[key] = std::make_shared<Choices>(std::move(choices));
  }

  void clear() { known_.clear(); }

 private:
  std::unordered_map<Key, std::shared_ptr<const Choices>> known_;
};

std::shared_ptr<const Grammar> Compiler::compile(const Request& request, const TokenIndex& tokens) {
  // With the namespace, since a quick answer would show that someone else had sent this grammar.
  std::tuple source{request.grammar, request.json_schema, request.grammar_triggers.empty(),
                    request.cache_namespace};
  {
    const std::lock_guard lock(mutex_);
    if (last_ && source == last_source_) return last_;
  }
  auto grammar = read_grammar(request, tokens);  // unlocked, so a slow one holds up no other
  const std::lock_guard lock(mutex_);
  last_source_ = std::move(source);
  return last_ = std::move(grammar);
}

class Constraint::Matcher {
 public:
  Matcher(const std::shared_ptr<const Grammar>& grammar, const Request& request,
          const TokenIndex& tokens, size_t memory)
      : tokens_(tokens),
        memory_(memory),
        recognizer_(grammar),
        masker_(recognizer_, tokens),
        sets_(recognizer_, tokens),
        triggers_(request.grammar_triggers, tokens),
        state_(recognizer_.start()) {
    for (const std::string& text : request.preserved_tokens) {
      const std::optional<Token> token = tokens.find(text);
      if (token && !text.empty() && tokens[*token].kind == TokenText::Kind::control &&
          !is_preserved(*token)) {
        preserved_.push_back(*token);
      }
    }
    if (!request.grammar_triggers.empty()) pending_.emplace();
    choices();
  }

  Matcher(const Matcher& unused, size_t memory)
      : tokens_(unused.tokens_),
        memory_(memory),
        recognizer_(unused.recognizer_.blank()),
        masker_(recognizer_, tokens_),
        sets_(recognizer_, tokens_),
        triggers_(unused.triggers_),
        preserved_(unused.preserved_),
        state_(recognizer_.start()),
        pending_(unused.pending_),
        choices_(unused.choices_) {}

  bool has_choices() const { return choices_ != nullptr; }
  bool exhausted() { return !pending_ && recognizer_.must_end(state_); }

  const Choices& choices() {
    if (choices_) return *choices_;
    if (recognizer_.bytes() > memory_) free_memory();
    if (pending_) {
      choices_ = by_pending_text_.add(*pending_, free_choices(*pending_));
    } else if (sets_.is_inside()) {
      choices_ = std::make_shared<Choices>(choices_in_set());
    } else {
      Choices choices = governed_choices();
      if (recognizer_.has_marks()) ban_repeats(choices);
      choices_ = by_state_.add(state_, std::move(choices));
    }
    return *choices_;
  }

  void accept(Token token, size_t undoable) {
    earlier_.push_back({state_, pending_, sets_.place()});
    while (earlier_.size() > undoable) earlier_.pop_front();
    recognizer_.renew_allowance();
    if (!pending_) {
      sets_.accept(state_, shown_text(token));
      state_ = after(token);
    } else if (const auto rest = triggers_.rest_after(*pending_, shown_text(token))) {
      sets_.accept(state_, *rest);
      state_ = recognizer_.step(state_, *rest);
      pending_.reset();
      by_pending_text_.clear();
    } else {
      pending_ = triggers_.pending_after(*pending_, shown_text(token));
    }
    recall_choices();
  }

  void take_back(size_t count) {
    assert(count <= earlier_.size());
    for (; count > 0; --count, earlier_.pop_back()) {
      state_ = earlier_.back().state;
      pending_ = std::move(earlier_.back().pending);
      sets_.go_back(earlier_.back().in_sets);
    }
    recognizer_.renew_allowance();
    recall_choices();
  }

 private:
  struct Earlier {
    State state;
    std::optional<std::string> pending;
    DistinctItems::Place in_sets;
  };

  bool is_preserved(Token token) const {
    return std::find(preserved_.begin(), preserved_.end(), token) != preserved_.end();
  }

  std::string_view shown_text(Token token) const {
    return tokens_[token].kind == TokenText::Kind::text || is_preserved(token) ? tokens_[token].text
                                                                               : "";
  }

  State after(Token token) {
    const bool is_text = tokens_[token].kind == TokenText::Kind::text;
    State by_text = kDead;
    if (is_text) by_text = recognizer_.step(state_, tokens_[token].text);
    if (is_preserved(token)) by_text = recognizer_.step_spelled(state_, tokens_[token].text);
    return recognizer_.either(by_text, recognizer_.step_token(state_, token, is_text));
  }

  void recall_choices() {
    choices_ = pending_ ? by_pending_text_.find(*pending_) : by_state_.find(state_);
    if (sets_.is_inside()) choices_ = nullptr;
  }

  /// Anything but a token that completes a trigger and then breaks the grammar.
  Choices free_choices(std::string_view pending) {
    Choices choices{tokens_.text_tokens()};
    for (Token token = 0; token < tokens_.size(); ++token) choices.allowed.add(token);
    for (const Token token : triggers_.completing_tokens(pending)) {
      recognizer_.spend(1);
      const std::optional<std::string_view> rest = triggers_.rest_after(pending, shown_text(token));
      if (rest && (recognizer_.step(state_, *rest) == kDead || sets_.forbids(state_, *rest))) {
        choices.allowed.remove(token);
      }
    }
    return choices;
  }

  Choices governed_choices() {
    TokenMask allowed = masker_.readable_tokens(state_);
    add_named_tokens(allowed);
    for (const Token token : preserved_) {
      if (after(token) != kDead) allowed.add(token);
    }
    for (const Token token : tokens_.end_tokens()) allowed.remove(token);
    const bool may_go_on = !allowed.empty();
    const bool may_end = recognizer_.may_end(state_);
    for (const Token token : tokens_.end_tokens()) {
      if (may_end || recognizer_.may_end(after(token))) allowed.add(token);
    }
    const bool stuck = !may_end && allowed.empty();
    return {std::move(allowed), may_end && !may_go_on, stuck};
  }

  /// These depend on the earlier items too, so only the grammar's part of them is kept.
  Choices choices_in_set() {
    std::shared_ptr<const Choices> by_grammar = before_bans_.find(state_);
    if (!by_grammar) by_grammar = before_bans_.add(state_, governed_choices());
    Choices choices = *by_grammar;
    ban_repeats(choices);
    return choices;
  }

  void ban_repeats(Choices& choices) {
    sets_.ban_repeats(state_, choices.allowed);
    for (const Token token : preserved_) {
      if (sets_.forbids(state_, tokens_[token].text)) choices.allowed.remove(token);
    }
    choices.stuck = !recognizer_.may_end(state_) && choices.allowed.empty();
  }

  void add_named_tokens(TokenMask& allowed) {
    const std::vector<Node> nodes = recognizer_.token_nodes(state_);
    const auto negated = std::find_if(nodes.begin(), nodes.end(), [](const Node& node) {
      return node.kind == Node::Kind::other_token;
    });
    if (negated != nodes.end()) {
      // Only the token that this one leaves out is in doubt.
      const auto token = static_cast<Token>(negated->operand);
      allowed = tokens_.text_tokens();
      if (allowed.has(token) && after(token) == kDead) allowed.remove(token);
    }
    for (const Node& node : nodes) {
      if (node.kind == Node::Kind::token) allowed.add(static_cast<Token>(node.operand));
    }
  }

  void free_memory() {
    std::vector<State*> states{&state_};
    for (Earlier& place : earlier_) states.push_back(&place.state);
    recognizer_.keep_only(states);
    masker_.forget();
    by_state_.clear();
    before_bans_.clear();
    if (recognizer_.bytes() > kDefaultMemory / 2) {
      fail("the grammar is too ambiguous, or the reply nests too deeply: matching needs over {}",
           format_bytes(kDefaultMemory / 2));
    }
  }

  const TokenIndex& tokens_;
  size_t memory_;
  Recognizer recognizer_;
  Masker masker_;
  DistinctItems sets_;
  Triggers triggers_;
  std::vector<Token> preserved_;
  State state_;
  /// See `Triggers`. Present until one has appeared.
  std::optional<std::string> pending_;
  /// How things were before each token that can be taken back.
  std::deque<Earlier> earlier_;
  ChoiceCache<State> by_state_;
  ChoiceCache<State> before_bans_;  // inside sets
  ChoiceCache<std::string> by_pending_text_;
  /// Null until they have been found.
  std::shared_ptr<const Choices> choices_;
};

Constraint::Constraint(const Request& request, const TokenIndex& tokens, size_t memory)
    : Constraint(read_grammar(request, tokens), request, tokens, memory) {}

Constraint::Constraint(const std::shared_ptr<const Grammar>& grammar, const Request& request,
                       const TokenIndex& tokens, size_t memory)
    : Constraint(std::make_unique<Matcher>(grammar, request, tokens, memory)) {}

Constraint::Constraint(std::unique_ptr<Matcher> matcher) : matcher_(std::move(matcher)) {}
Constraint::Constraint(Constraint&& other) noexcept = default;
Constraint& Constraint::operator=(Constraint&& other) noexcept = default;
Constraint::~Constraint() = default;

Constraint Constraint::fresh(size_t memory) const {
  return Constraint(std::make_unique<Matcher>(*matcher_, memory));
}

bool Constraint::has_mask() const { return matcher_->has_choices(); }

void Constraint::find_mask() { matcher_->choices(); }

bool Constraint::exhausted() const { return matcher_->exhausted(); }

bool Constraint::finished() const { return matcher_->choices().finished; }

void Constraint::apply(std::span<float> logits) const {
  if (matcher_->choices().stuck) fail("the model has no token that the grammar allows next");
  matcher_->choices().allowed.apply(logits);
}

bool Constraint::allows(Token token) const { return matcher_->choices().allowed.has(token); }

void Constraint::accept(Token token, size_t undoable) { matcher_->accept(token, undoable); }

void Constraint::take_back(size_t count) { matcher_->take_back(count); }

}  // namespace suri::grammar
