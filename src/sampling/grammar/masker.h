#pragma once

#include <unordered_map>
#include <vector>

#include "sampling/grammar/recognizer.h"
#include "sampling/grammar/token_index.h"

namespace suri::grammar {

/// Finds the tokens of text that a recogniser can read next.
class Masker {
 public:
  Masker(Recognizer& recognizer, const TokenIndex& tokens);

  TokenMask readable_tokens(State state);
  /// For when the recogniser's states have been renamed.
  void forget() { plain_steps_.clear(); }

 private:
  /// Where one plain character leads. With neither flag set, no such character may come.
  struct PlainStep {
    bool all = false;
    bool only_some = false;
    std::vector<State> targets;
  };

  const PlainStep& plain_step(State state);
  /// If exactly the plain tokens up to some length may come next, that length.
  std::optional<size_t> plain_length(State state);
  void walk(std::span<const TrieNode> trie, State state, TokenMask& mask);

  Recognizer& recognizer_;
  const TokenIndex& tokens_;
  std::vector<std::vector<Range>> plain_forms_;
  std::unordered_map<State, PlainStep> plain_steps_;
  std::vector<State> path_;  // by depth in the trie
};

}  // namespace suri::grammar
