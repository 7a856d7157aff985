#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace suri::tokenizer {

/// U+2581, which SentencePiece and WordPiece vocabularies write for a space.
constexpr std::string_view kSpaceMark = "\xE2\x96\x81";

/// A code point and its length in UTF-8. A byte that starts no valid sequence has the code -1.
struct Character {
  int32_t code;
  size_t size;
};

Character multibyte_character(std::string_view text);

/// `at` must be inside `text`.
inline Character character_at(std::string_view text, size_t at) {
  const auto first = static_cast<uint8_t>(text[at]);
  return first < 0x80 ? Character{first, 1} : multibyte_character(text.substr(at));
}

void append_character(int32_t code, std::string& text);

/// The length of the longest prefix that is valid UTF-8.
size_t valid_prefix_size(std::string_view text);

/// Unicode's White_Space property.
bool is_whitespace(int32_t code);
std::string_view without_leading_whitespace(std::string_view text);
std::string_view without_trailing_whitespace(std::string_view text);

/// As `\w` in a pattern: a letter, a mark, a digit or a connector such as "_".
bool is_word_character(int32_t code);

/// Appends the small form of a character, and returns how many characters that is.
int append_lowercase(int32_t code, std::string& text);
/// One character at a time, as `tokenizers` does it. Invalid bytes pass through.
std::string lowercased(std::string_view text);

enum class NormalForm { none, nfc, nfkc };

/// Invalid bytes pass through.
std::string normalized(std::string_view text, NormalForm form);

/// NFD, or NFKD with `compatibility`.
std::vector<int32_t> decomposed(const std::vector<int32_t>& codes, bool compatibility);

/// Appends a SentencePiece spelling with a space for each `kSpaceMark`.
void append_unmarked(std::string_view spelling, std::string& bytes);

/// Byte-level vocabularies spell each byte as one printable character.
void append_byte_spelling(std::string_view bytes, std::string& spelling);
/// False if a character of `spelling` stands for no byte; part of it may then have been appended.
bool append_spelled_bytes(std::string_view spelling, std::string& bytes);

}  // namespace suri::tokenizer
