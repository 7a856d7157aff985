#pragma once

#include <array>
#include <memory>
#include <span>
#include <string_view>

#include "sampling/grammar/grammar.h"
#include "sampling/grammar/items.h"

namespace suri::grammar {

/// Stands for everything that may follow some text.
using State = uint32_t;
/// The text cannot be finished.
constexpr State kDead = 0;

/// An Earley recogniser, so any grammar works, ambiguous and left-recursive ones included. Items
/// point to interned sets of calls instead of positions, so texts with the same future tend to
/// reach the same state, and a step that has been taken before is one look-up in a table.
class Recognizer {
 public:
  explicit Recognizer(const std::shared_ptr<const Grammar>& grammar);
  explicit Recognizer(Grammar grammar)
      : Recognizer(std::make_shared<const Grammar>(std::move(grammar))) {}

  /// Another for the same grammar, which has learnt no states.
  Recognizer blank() const;

  State start();

  State step(State state, uint8_t byte) {
    const State known = table_[state * class_count_ + class_of_[byte]];
    return known != kUnknown ? known : learn_step(state, byte);
  }

  State step(State state, std::string_view text);
  /// As `step`, but only where the grammar spells `text` out, and not through wider classes.
  State step_spelled(State state, std::string_view text);
  /// Follows the elements that name tokens.
  State step_token(State state, Token token, bool is_text);
  State either(State first, State second);

  bool may_end(State state) { return expand(state).may_end; }
  /// Whether nothing at all may follow.
  bool must_end(State state) { return may_end(state) && expand(state).readers.empty(); }
  /// The elements that name tokens and may come next.
  std::vector<Node> token_nodes(State state);
  bool has_marks() const { return grammar_->has_marks; }
  /// Whether `byte` may come next as a marked one.
  bool is_marked(State state, uint8_t byte);
  /// No step tells bytes of the same class apart.
  bool same_class(uint8_t a, uint8_t b) const { return class_of_[a] == class_of_[b]; }

  /// Any method throws `Error` once too much work has been done since this was called.
  void renew_allowance() { work_ = 0; }
  void spend(size_t work);
  size_t bytes() const;
  /// Forgets every state but these, and renames them.
  void keep_only(std::span<State* const> states);

 private:
  static constexpr State kUnknown = kUnbounded;

  struct Expansion {
    bool done = false;
    bool may_end = false;
    /// The items whose nodes read a byte or a token.
    std::vector<Item> readers;
  };

  /// Numbers the runs of bytes that no step tells apart.
  using ByteClasses = std::array<uint8_t, 256>;

  static ByteClasses classify_bytes(const Grammar& grammar);
  Recognizer(std::shared_ptr<const Grammar> grammar, const ByteClasses& class_of);

  /// Sorts `items`.
  State intern(std::vector<Item>& items);
  State learn_step(State state, uint8_t byte);
  template <class Reads>
  State advance(State state, Reads reads);
  const Expansion& expand(State state);
  FrameId make_frame();
  /// Adds to the agenda what follows the end of a rule.
  void resume_callers(RuleId rule, FrameId frame);

  std::shared_ptr<const Grammar> grammar_;
  ByteClasses class_of_;
  size_t class_count_;

  Interner<Call> frames_;
  /// By state: the items just after the last byte.
  Interner<Item> kernels_;
  std::vector<Expansion> expansions_;
  std::vector<State> table_;  // [state][class]
  size_t expansion_bytes_ = 0;
  size_t work_ = 0;

  Agenda agenda_;
  std::vector<Call> calls_;
  std::vector<Item> items_;
};

}  // namespace suri::grammar
