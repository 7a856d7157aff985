#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <vector>

#include "sampling/grammar/characters.h"
#include "suri/token.h"

namespace suri::grammar {

using NodeId = uint32_t;
using RuleId = uint32_t;

constexpr uint32_t kUnbounded = std::numeric_limits<uint32_t>::max();
/// Repetitions are counted, not unrolled, so a large one costs nothing.
constexpr uint32_t kMaxCount = 1'000'000'000;

template <class T>
void sort_unique(std::vector<T>& list) {
  std::sort(list.begin(), list.end());
  list.erase(std::unique(list.begin(), list.end()), list.end());
}

struct Node {
  enum class Kind : uint8_t {
    byte,         // one byte from `low` to `high`; `operand` may be `kMarked`
    token,        // the token `operand`
    other_token,  // any token of text but `operand`
    jump,         // nothing; unreachable in a finished grammar
    split,        // `next` or the node `operand`
    call,         // the rule `operand`
    repeat,       // the rule `operand`, from `low` to `high` times
    end,          // of the rule `operand`
  };

  /// The byte opens, divides or closes a JSON array whose items must differ.
  static constexpr uint32_t kMarked = 1;

  Kind kind = Kind::jump;
  NodeId next = 0;
  uint32_t operand = 0;
  uint32_t low = 0;
  uint32_t high = 0;
};

/// A recursive transition network over bytes. From every node its rule's end can be reached, so a
/// text that matches so far can always be finished.
struct Grammar {
  struct Rule {
    NodeId start = 0;
    bool matches_empty = false;
  };

  /// The rule that a whole text matches. Nothing calls it.
  static constexpr RuleId kTop = 0;

  size_t bytes() const { return nodes.capacity() * sizeof(Node) + rules.capacity() * sizeof(Rule); }

  std::vector<Node> nodes;
  std::vector<Rule> rules;
  bool has_marks = false;
};

/// Builds a grammar from its pieces upwards.
class GrammarBuilder {
 public:
  /// Some nodes with one way in, and one way out: the `next` of `exit`. It is used only once.
  struct Piece {
    NodeId entry;
    NodeId exit;
  };

  GrammarBuilder() { declare(); }

  Piece nothing();
  Piece bytes(std::string_view text);
  Piece marked_byte(uint8_t byte);
  /// `set` is not empty.
  Piece character(const CharacterSet& set);
  Piece token(Token token, bool negated);
  Piece call(RuleId rule);
  Piece sequence(Piece first, Piece second);
  Piece either(Piece first, Piece second);
  Piece repeat(Piece body, uint32_t least, uint32_t most);

  RuleId declare();
  void define(RuleId rule, Piece body);

  /// For each rule, whether any text matches it. Every rule has been defined.
  std::vector<bool> rules_that_end() const { return rules_that_match(false); }
  /// Every rule can end.
  Grammar finish() &&;

 private:
  NodeId add(Node node);
  Piece single(Node node);
  std::vector<bool> rules_that_match(bool only_empty) const;
  NodeId skip_jumps(NodeId id);

  Grammar grammar_;
};

}  // namespace suri::grammar
