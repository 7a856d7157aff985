#include "sampling/grammar/token_index.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "sampling/logits.h"

namespace suri::grammar {
namespace {

/// A trie's depth has 24 bits. A longer token is never allowed.
constexpr size_t kMaxTokenBytes = 1 << 16;

}  // namespace

void TokenMask::add_all(const TokenMask& other) {
  for (size_t i = 0; i < words_.size(); ++i) words_[i] |= other.words_[i];
}

bool TokenMask::empty() const {
  return std::all_of(words_.begin(), words_.end(), [](uint64_t word) { return word == 0; });
}

void TokenMask::apply(std::span<float> logits) const {
  for (size_t first = 0; first < logits.size(); first += 64) {
    const size_t count = std::min<size_t>(64, logits.size() - first);
    uint64_t banned = ~words_[first / 64] & (~uint64_t{0} >> (64 - count));
    if (banned == ~uint64_t{0}) {
      std::fill_n(&logits[first], 64, kBanned);
      continue;
    }
    for (; banned != 0; banned &= banned - 1) logits[first + std::countr_zero(banned)] = kBanned;
  }
}

CharacterSet TokenIndex::plain_characters() {
  // Without the line separators, so that a pattern's '.' covers the set too.
  return ~CharacterSet{{0, 0x1F}, {'"', '"'}, {'\\', '\\'}, {0x7F, 0x7F}, {0x2028, 0x2029}};
}

TokenIndex::TokenIndex(std::vector<TokenText> tokens)
    : tokens_(std::move(tokens)),
      by_text_(tokens_.size()),
      text_tokens_(size()),
      plain_up_to_(kMaxPlainLength + 1, TokenMask(size())) {
  std::iota(by_text_.begin(), by_text_.end(), 0);
  std::stable_sort(by_text_.begin(), by_text_.end(), [&](Token a, Token b) {
    const int order = tokens_[a].text.compare(tokens_[b].text);
    return order != 0 ? order < 0 : tokens_[a].kind > tokens_[b].kind;
  });

  const CharacterSet plain_set = plain_characters();
  const auto is_plain = [&](char32_t c) { return plain_set.contains(c); };
  std::vector<Token> plain;
  std::vector<Token> other;
  for (const Token token : by_text_) {
    const auto [text, kind] = tokens_[token];
    if (kind == TokenText::Kind::end) end_tokens_.push_back(token);
    if (kind != TokenText::Kind::text || text.empty() || text.size() > kMaxTokenBytes) continue;
    text_tokens_.add(token);
    if (text.find('"') != text.npos || text.find(',', text.find('[')) != text.npos) {
      punctuated_.push_back(token);
    }
    longest_text_ = std::max(longest_text_, text.size());
    const std::optional<std::u32string> characters = decode_utf8(text);
    if (characters && characters->size() <= kMaxPlainLength &&
        std::all_of(characters->begin(), characters->end(), is_plain)) {
      plain.push_back(token);
      plain_up_to_[characters->size()].add(token);
    } else {
      other.push_back(token);
    }
  }
  for (size_t i = 1; i <= kMaxPlainLength; ++i) plain_up_to_[i].add_all(plain_up_to_[i - 1]);
  plain_trie_ = make_trie(plain);
  other_trie_ = make_trie(other);
}

std::vector<TrieNode> TokenIndex::make_trie(std::span<const Token> sorted) const {
  std::vector<TrieNode> nodes;
  std::vector<size_t> path;
  const auto climb_to = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) nodes[path.back()].after = nodes.size();
  };
  std::string_view previous;
  for (const Token token : sorted) {
    const std::string_view text = tokens_[token].text;
    // The last byte always gets a node, so that tokens with the same text each have one.
    climb_to(std::mismatch(text.begin(), text.end() - 1, previous.begin(), previous.end()).first -
             text.begin());
    for (uint32_t depth = path.size(); depth < text.size(); ++depth) {
      path.push_back(nodes.size());
      nodes.push_back({static_cast<uint8_t>(text[depth]), depth, 0, size()});
    }
    nodes.back().token = token;
    previous = text;
  }
  climb_to(0);
  return nodes;
}

std::span<const Token> TokenIndex::starting_with(std::string_view prefix) const {
  const auto first = std::partition_point(
      by_text_.begin(), by_text_.end(), [&](Token token) { return tokens_[token].text < prefix; });
  return {first, std::partition_point(first, by_text_.end(), [&](Token token) {
            return tokens_[token].text.starts_with(prefix);
          })};
}

std::optional<Token> TokenIndex::find(std::string_view text) const {
  const std::span<const Token> found = starting_with(text);
  if (found.empty() || tokens_[found[0]].text != text) return std::nullopt;
  return found[0];
}

}  // namespace suri::grammar
