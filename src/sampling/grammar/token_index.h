#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "sampling/grammar/characters.h"
#include "suri/token.h"

namespace suri::grammar {

/// One bit a token, and a spare one at the end.
class TokenMask {
 public:
  explicit TokenMask(int vocabulary_size = 0) : words_(vocabulary_size / 64 + 1) {}

  void add(Token token) { words_[static_cast<uint32_t>(token) / 64] |= bit(token); }
  void remove(Token token) { words_[token / 64] &= ~bit(token); }
  bool has(Token token) const { return (words_[token / 64] & bit(token)) != 0; }
  void add_all(const TokenMask& other);
  bool empty() const;
  /// Bans every token that is not in the mask.
  void apply(std::span<float> logits) const;

 private:
  static uint64_t bit(Token token) { return uint64_t{1} << (static_cast<uint32_t>(token) % 64); }

  std::vector<uint64_t> words_;
};

struct TokenText {
  enum class Kind : uint8_t { text, control, end };

  std::string_view text;
  Kind kind = Kind::text;
};

/// A node of a trie that is stored in depth-first order.
struct TrieNode {
  uint32_t byte : 8;
  /// The length of the text before `byte`.
  uint32_t depth : 24;
  /// The node after this one's descendants.
  uint32_t after;
  /// The token that ends here, or else the vocabulary's size.
  Token token;
};

/// A vocabulary, arranged for finding the tokens that a grammar allows. Safe to share.
///
/// Most tokens are plain: a few whole characters that a JSON string holds without escapes. Inside
/// a string they are allowed by their length alone, and only the others need to be tried.
class TokenIndex {
 public:
  static constexpr size_t kMaxPlainLength = 32;
  static CharacterSet plain_characters();

  /// The texts must outlive the index.
  explicit TokenIndex(std::vector<TokenText> tokens = {});

  int size() const { return static_cast<int>(tokens_.size()); }
  const TokenText& operator[](Token token) const { return tokens_[token]; }
  std::span<const Token> end_tokens() const { return end_tokens_; }
  /// Tokens of every kind, in the order of their texts.
  std::span<const Token> starting_with(std::string_view prefix) const;
  /// The token with exactly this text. A control or end token goes before an ordinary one.
  std::optional<Token> find(std::string_view text) const;

  // These hold only tokens of text, and none that is empty.
  const TokenMask& text_tokens() const { return text_tokens_; }
  const TokenMask& plain_up_to(size_t characters) const { return plain_up_to_[characters]; }
  std::span<const TrieNode> plain_trie() const { return plain_trie_; }
  std::span<const TrieNode> other_trie() const { return other_trie_; }
  /// Those with a quote, or with a comma after a bracket: all that can reach a JSON array's next
  /// item from inside a string, or from outside the array.
  std::span<const Token> punctuated() const { return punctuated_; }
  size_t longest_text() const { return longest_text_; }

 private:
  std::vector<TrieNode> make_trie(std::span<const Token> sorted) const;

  std::vector<TokenText> tokens_;
  std::vector<Token> by_text_;
  std::vector<Token> end_tokens_;
  TokenMask text_tokens_;
  std::vector<TokenMask> plain_up_to_;
  std::vector<TrieNode> plain_trie_;
  std::vector<TrieNode> other_trie_;
  std::vector<Token> punctuated_;
  size_t longest_text_ = 0;
};

}  // namespace suri::grammar
