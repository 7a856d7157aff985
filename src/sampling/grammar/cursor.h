#pragma once

#include <optional>
#include <string_view>

#include "sampling/grammar/characters.h"

namespace suri::grammar {

/// A parser's place in its text.
class Cursor {
 protected:
  explicit Cursor(std::u32string_view text) : text_(text) {}

  char32_t peek(size_t ahead = 0) const {
    return at_ + ahead < text_.size() ? text_[at_ + ahead] : kNoCharacter;
  }

  bool take(std::u32string_view word) {
    if (!text_.substr(at_).starts_with(word)) return false;
    at_ += word.size();
    return true;
  }

  /// Takes exactly `length` hexadecimal digits, if they are there and spell a code point.
  std::optional<char32_t> take_hex(size_t length) {
    const std::u32string_view digits = text_.substr(at_, length);
    const char32_t value = parse_hex(digits).value_or(kNoCharacter);
    if (digits.size() != length || value > kLastCharacter) return std::nullopt;
    at_ += length;
    return value;
  }

  std::u32string_view text_;
  size_t at_ = 0;
};

}  // namespace suri::grammar
