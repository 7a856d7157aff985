#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "base/plain_text.h"

namespace suri::hub {

// ASCII only: names must not depend on the host program's locale.

inline bool is_alphanumeric(char c) {
  return (c >= '0' && c <= '9') || (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z');
}

/// Whether `text` is letters, digits and characters of `others`, and is not empty.
inline bool is_word(std::string_view text, std::string_view others) {
  return !text.empty() && std::all_of(text.begin(), text.end(), [&](char c) {
    return is_alphanumeric(c) || others.find(c) != std::string_view::npos;
  });
}

inline bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

/// Without a byte-order mark and surrounding white space.
inline std::string trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text = without_byte_order_mark(text);
  text = text.substr(0, text.find_last_not_of(kSpace) + 1);
  return std::string(text.substr(std::min(text.find_first_not_of(kSpace), text.size())));
}

}  // namespace suri::hub
