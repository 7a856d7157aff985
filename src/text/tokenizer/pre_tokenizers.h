#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

/// By its name in "tokenizer.ggml.pre".
std::optional<PreTokenizer> find_pre_tokenizer(std::string_view name);

/// The name of the known pre-tokenizer that is most like `wanted`.
std::string_view closest_pre_tokenizer(const PreTokenizer& wanted);

bool same_patterns(const std::vector<std::string>& a, const std::vector<std::string>& b);

}  // namespace suri::tokenizer
