#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.h"
#include "text/tokenizer/unicode.h"

namespace suri::tokenizer {

// The patterns behind the ByteLevel and Punctuation steps of a tokenizer.json.
constexpr std::string_view kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kPunctuationClass = R"([\p{P}$+<=>^`|~])";

/// What a byte-level BPE does to a text before it merges.
struct PreTokenizer {
  /// Patterns for a `Splitter`.
  std::vector<std::string> splits;
  /// Further patterns, which see each word in the vocabulary's spelling of its bytes.
  std::vector<std::string> byte_splits;
  NormalForm normal_form = NormalForm::none;
  /// A word that is in the vocabulary is one token, even if no merges lead to it.
  bool ignore_merges = false;
  /// The default for a file that does not say.
  bool adds_bos = false;
};

/// A BPE that spells spaces and bytes as SentencePiece does, but has a list of merges.
struct CharacterBpe {
  /// Every space starts a word, and every stretch of text starts with a space.
  bool has_spaced_words = false;
  /// Even if the file says otherwise, as the first files of Gemma 4 do by mistake.
  bool needs_bos = false;
};

/// Nothing if the file's tokenizer is of another kind.
std::optional<CharacterBpe> find_character_bpe(const Metadata& metadata);

/// "tokenizer.ggml.pre", or the architecture's own where a file of Ollama's does not give it.
std::string_view pre_tokenizer_name(const Metadata& metadata);

std::optional<PreTokenizer> find_pre_tokenizer(std::string_view name);

/// The name of the known pre-tokenizer that is most like `wanted`.
std::string_view closest_pre_tokenizer(const PreTokenizer& wanted);

bool same_patterns(const std::vector<std::string>& a, const std::vector<std::string>& b);

}  // namespace suri::tokenizer
