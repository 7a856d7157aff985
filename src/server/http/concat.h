#pragma once

#include <concepts>
#include <string>
#include <string_view>

namespace suri::server {

inline void append_piece(std::string& text, std::string_view piece) { text += piece; }

void append_piece(std::string& text, std::integral auto number) { text += std::to_string(number); }

/// Texts and whole numbers, one after another.
std::string concat(const auto&... pieces) {
  std::string text;
  (append_piece(text, pieces), ...);
  return text;
}

}  // namespace suri::server
