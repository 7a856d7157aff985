#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.h"
#include "text/tokenizer/unicode.h"
#include "text/tokenizer/vocabulary.h"

namespace suri::tokenizer {

/// SentencePiece's compiled replacement rules, usually a variant of NFKC.
class CharacterMap {
 public:
  explicit CharacterMap(const std::vector<int64_t>& bytes);
  std::string apply(std::string_view text) const;

 private:
  /// The replacement for the shortest prefix of `text` that has one.
  std::optional<std::string_view> find(std::string_view text) const;

  /// A double-array trie in the layout of darts-clone, whose values index `replacements_`.
  std::vector<uint32_t> units_;
  /// Each ends in a zero byte.
  std::string replacements_;
};

/// Which stretches of plain text get a space before them, so that their first word is like others.
enum class SpacePrefix {
  never,
  /// Only one that starts the whole text, unless it has a space already.
  first,
  /// Each, unless it has a space already.
  always,
  /// Each, even if it has a space already: SentencePiece's own way.
  extra,
};

/// Rewrites a stretch of plain text as the model saw text in training.
class Normalizer {
 public:
  Normalizer(const Metadata& metadata, Kind kind);

  SpacePrefix space_prefix() const { return space_prefix_; }
  /// The first step: letter case, normal form and character map.
  std::string respelled(std::string_view text) const;
  /// The second step: spaces as the model has them.
  std::string spaced(std::string text, bool starts_text) const;

 private:
  enum class Whitespace {
    keep,
    /// A run of spaces becomes one.
    collapse,
    /// As `collapse`, and the spaces at both ends go.
    trim,
    /// As `trim`, and any whitespace counts as a space.
    split,
  };

  std::string with_plain_spaces(std::string_view text) const;

  /// Whether U+2581 in a text is a space to the model.
  bool has_space_mark_;
  bool lowercase_ = false;
  NormalForm normal_form_ = NormalForm::none;
  std::optional<CharacterMap> character_map_;
  Whitespace whitespace_ = Whitespace::keep;
  SpacePrefix space_prefix_ = SpacePrefix::never;
};

}  // namespace suri::tokenizer
