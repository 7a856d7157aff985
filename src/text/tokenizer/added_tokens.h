#pragma once

#include <array>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.h"
#include "text/marked_text.h"
#include "text/tokenizer/vocabulary.h"

namespace suri::tokenizer {

/// Plain text, which may be empty, and the token that follows it: kNoToken after the last.
struct Segment {
  std::string_view text;
  Token token;
};

/// Finds the special and user-defined tokens, which are matched whole before anything else.
class AddedTokens {
 public:
  using Respell = std::function<std::string(std::string_view)>;

  /// Those that are matched in the raw text.
  AddedTokens(const Metadata& metadata, const Vocabulary& vocabulary);
  /// Those that the file marks as normalized, to match in text that has been through `respell`.
  AddedTokens(const Metadata& metadata, const Vocabulary& vocabulary, const Respell& respell);

  bool empty() const { return entries_.empty(); }

  /// The leftmost match wins, then the longest. Special tokens match only with `parse_special`,
  /// and outside the `literal` ranges.
  std::vector<Segment> split(std::string_view text, bool parse_special,
                             std::span<const ByteRange> literal) const;

 private:
  struct Entry {
    std::string text;
    Token token;
    bool is_special;
    /// Whether the token swallows the whitespace on that side.
    bool strips_left;
    bool strips_right;
    /// It does not match next to a letter or a digit.
    bool is_single_word;
  };

  /// The longest token that starts `text`, or null. A special one must fit in `special_room`.
  const Entry* match(std::string_view text, size_t special_room) const;

  /// Sorted by text, which makes them a trie: a node is the range that shares a prefix.
  std::vector<Entry> entries_;
  std::array<bool, 256> is_first_byte_{};
};

/// Every token that ends a reply, in ascending order.
std::vector<Token> find_end_tokens(const Metadata& metadata, const Vocabulary& vocabulary,
                                   std::optional<Token> eos);

}  // namespace suri::tokenizer
