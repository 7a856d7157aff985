#include "sampling/grammar/masker.h"

#include <algorithm>

namespace suri::grammar {
namespace {

/// With more states than this after some number of plain characters, walking is as quick.
constexpr size_t kMaxPlainStates = 64;

void add_once(std::vector<State>& states, State state) {
  if (std::find(states.begin(), states.end(), state) == states.end()) states.push_back(state);
}

}  // namespace

Masker::Masker(Recognizer& recognizer, const TokenIndex& tokens)
    : recognizer_(recognizer),
      tokens_(tokens),
      plain_forms_(TokenIndex::plain_characters().utf8_forms()),
      path_(tokens.longest_text() + 1) {}

TokenMask Masker::readable_tokens(State state) {
  const std::optional<size_t> length = plain_length(state);
  TokenMask mask = tokens_.plain_up_to(length.value_or(0));
  if (!length) walk(tokens_.plain_trie(), state, mask);
  walk(tokens_.other_trie(), state, mask);
  mask.remove(tokens_.size());
  return mask;
}

void Masker::walk(std::span<const TrieNode> trie, State state, TokenMask& mask) {
  path_[0] = state;
  for (size_t i = 0; i < trie.size();) {
    const TrieNode node = trie[i];
    const State next = recognizer_.step(path_[node.depth], node.byte);
    if (next == kDead) {
      i = node.after;
      continue;
    }
    path_[node.depth + 1] = next;
    mask.add(node.token);  // the spare bit if none ends here, which is quicker than a branch
    ++i;
  }
}

const Masker::PlainStep& Masker::plain_step(State state) {
  if (const auto known = plain_steps_.find(state); known != plain_steps_.end()) {
    return known->second;
  }
  bool some_die = false;
  std::vector<State> targets;
  std::vector<State> before;
  std::vector<State> after;
  for (const std::vector<Range>& form : plain_forms_) {
    before = {state};
    for (const Range bytes : form) {
      after.clear();
      for (char32_t byte = bytes.first; byte <= bytes.last; ++byte) {
        if (byte != bytes.first && recognizer_.same_class(byte, byte - 1)) continue;
        for (const State from : before) {
          const State to = recognizer_.step(from, byte);
          some_die |= to == kDead;
          if (to != kDead) add_once(after, to);
        }
      }
      before.swap(after);
    }
    for (const State target : before) add_once(targets, target);
    if (some_die && !targets.empty()) break;
  }
  const bool only_some = some_die && !targets.empty();
  return plain_steps_[state] = {!some_die, only_some, std::move(targets)};
}

std::optional<size_t> Masker::plain_length(State state) {
  std::vector<State> level{state};
  for (size_t length = 0; length < TokenIndex::kMaxPlainLength; ++length) {
    bool all = true;
    std::vector<State> next;
    for (const State from : level) {
      const PlainStep& step = plain_step(from);
      all &= step.all;
      for (const State target : step.targets) add_once(next, target);
      if (step.only_some || next.size() > kMaxPlainStates) return std::nullopt;
    }
    if (next.empty()) return length;
    if (!all) return std::nullopt;
    level = std::move(next);
  }
  return TokenIndex::kMaxPlainLength;
}

}  // namespace suri::grammar
