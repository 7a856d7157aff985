#include "text/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "text/tokenizer/cancel_check.h"

namespace suri::tokenizer {
namespace {

struct ByteAlphabet {
  std::array<int16_t, 256> code_of_byte{};
  std::array<int16_t, 324> byte_of_code{};
};

/// Printable Latin-1 bytes stand for themselves, and the other 68 take the codes from 256 up.
constexpr ByteAlphabet kAlphabet = [] {
  ByteAlphabet alphabet;
  alphabet.byte_of_code.fill(-1);
  int16_t spare = 256;
  for (int16_t byte = 0; byte < 256; ++byte) {
    const bool is_printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const int16_t code = is_printable ? byte : spare++;
    alphabet.code_of_byte[byte] = code;
    alphabet.byte_of_code[code] = byte;
  }
  return alphabet;
}();

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

/// Normalises `codes` onto `text`, and clears them.
void flush_composed(std::vector<int32_t>& codes, NormalForm form, std::string& text) {
  if (codes.empty()) return;
  std::vector<int32_t> parts = decomposed(codes, form == NormalForm::nfkc);
  parts.resize(
      utf8proc_normalize_utf32(parts.data(), std::ssize(parts),
                               static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE)));
  for (const int32_t code : parts) append_character(code, text);
  codes.clear();
}

}  // namespace

Character multibyte_character(std::string_view text) {
  int32_t code = 0;
  const auto size =
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
  return size > 0 ? Character{code, static_cast<size_t>(size)} : Character{-1, 1};
}

void append_character(int32_t code, std::string& text) {
  std::array<char, 4> bytes{};
  text.append(bytes.data(), utf8proc_encode_char(code, reinterpret_cast<uint8_t*>(bytes.data())));
}

size_t valid_prefix_size(std::string_view text) {
  size_t at = 0;
  while (at < text.size()) {
    const Character character = character_at(text, at);
    if (character.code < 0) break;
    at += character.size;
  }
  return at;
}

bool is_whitespace(int32_t code) {
  if (code <= 0x85) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

std::string_view without_leading_whitespace(std::string_view text) {
  while (!text.empty()) {
    const Character character = character_at(text, 0);
    if (!is_whitespace(character.code)) break;
    text.remove_prefix(character.size);
  }
  return text;
}

std::string_view without_trailing_whitespace(std::string_view text) {
  size_t end = 0;
  for (size_t at = 0; at < text.size();) {
    const Character character = character_at(text, at);
    at += character.size;
    if (!is_whitespace(character.code)) end = at;
  }
  return text.substr(0, end);
}

bool is_word_character(int32_t code) {
  if (code < 0) return false;
  const utf8proc_category_t category = utf8proc_category(code);
  const bool is_joiner = code == 0x200C || code == 0x200D;
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || is_joiner;
}

int append_lowercase(int32_t code, std::string& text) {
  append_character(utf8proc_tolower(code), text);
  if (code != 0x130) return 1;
  append_character(0x307, text);  // İ is the one capital whose small form is two characters.
  return 2;
}

std::string lowercased(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  CancelCheck cancel;
  for (size_t at = 0; at < text.size();) {
    cancel.step();
    const Character character = character_at(text, at);
    if (character.code < 0) {
      result += text[at];
    } else {
      append_lowercase(character.code, result);
    }
    at += character.size;
  }
  return result;
}

std::vector<int32_t> decomposed(const std::vector<int32_t>& codes, bool compatibility) {
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  std::vector<int32_t> result;
  result.reserve(codes.size());
  std::array<int32_t, 18> parts{};  // U+FDFA has the longest decomposition.
  CancelCheck cancel;
  for (const int32_t code : codes) {
    cancel.step();
    const auto count = utf8proc_decompose_char(code, parts.data(), parts.size(), options, nullptr);
    result.insert(result.end(), parts.begin(), parts.begin() + count);
  }
  // utf8proc_decompose would order the marks too, but in quadratic time.
  const auto is_mark = [](int32_t code) { return combining_class(code) != 0; };
  for (auto end = result.begin(); end != result.end();) {
    const auto begin = std::find_if(end, result.end(), is_mark);
    end = std::find_if_not(begin, result.end(), is_mark);
    if (end - begin < 2) continue;
    std::stable_sort(begin, end,
                     [](int32_t a, int32_t b) { return combining_class(a) < combining_class(b); });
  }
  return result;
}

std::string normalized(std::string_view text, NormalForm form) {
  if (form == NormalForm::none) return std::string(text);
  // This vowel composes with nothing, but utf8proc 2.8 swallows it after a Hangul syllable.
  constexpr int32_t kJungseongOYae = 0x11A7;
  const auto is_ascii = [&](size_t at) {
    return at >= text.size() || static_cast<uint8_t>(text[at]) < 0x80;
  };
  std::string result;
  result.reserve(text.size());
  std::vector<int32_t> pending;
  CancelCheck cancel;
  for (size_t at = 0; at < text.size();) {
    cancel.step();
    const Character character = character_at(text, at);
    if (character.code < 0 || character.code == kJungseongOYae ||
        (is_ascii(at) && is_ascii(at + 1))) {
      flush_composed(pending, form, result);
      result += text.substr(at, character.size);
    } else {
      pending.push_back(character.code);
    }
    at += character.size;
  }
  flush_composed(pending, form, result);
  return result;
}

void append_unmarked(std::string_view spelling, std::string& bytes) {
  for (size_t mark = 0; (mark = spelling.find(kSpaceMark)) != std::string_view::npos;) {
    bytes.append(spelling.substr(0, mark)) += ' ';
    spelling.remove_prefix(mark + kSpaceMark.size());
  }
  bytes += spelling;
}

void append_byte_spelling(std::string_view bytes, std::string& spelling) {
  for (const char byte : bytes) {
    append_character(kAlphabet.code_of_byte[static_cast<uint8_t>(byte)], spelling);
  }
}

bool append_spelled_bytes(std::string_view spelling, std::string& bytes) {
  for (size_t at = 0; at < spelling.size();) {
    const Character character = character_at(spelling, at);
    if (character.code < 0 || character.code >= std::ssize(kAlphabet.byte_of_code)) return false;
    const int byte = kAlphabet.byte_of_code[character.code];
    if (byte < 0) return false;
    bytes += static_cast<char>(byte);
    at += character.size;
  }
  return true;
}

}  // namespace suri::tokenizer
